#!/bin/bash
# Usage: sbatch train.sbatch RUN_DIR SCRIPT [ARGUMENT...]
# Trains with torchrun on several machines, one allocation after another, until the run is done or
# gives up. Every machine must see RUN_DIR, and the script must open its run there.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --time=4:00:00
# Relight gets this signal some minutes before the time limit. This shell does not.
#SBATCH --signal=USR1@300
# Slurm itself runs the script again after a preemption or the loss of a machine.
#SBATCH --requeue
#SBATCH --open-mode=append
set -u
run_dir=${1:?usage: sbatch train.sbatch RUN_DIR SCRIPT [ARGUMENT...]}
shift

# A machine that cannot see the directory has no way to tell the others, so look first.
mkdir -p "$run_dir"
srun ls -d "$run_dir" >/dev/null || exit 78

# A cancelled job also saves and exits 75, and must stay cancelled.
ended_by_slurm=false
trap 'ended_by_slurm=true' TERM

# One supervisor on each machine. The first to exit must not take the others' saves down with it.
first_machine=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
srun --kill-on-bad-exit=0 --wait=0 \
  relight run --dir "$run_dir" --grace 4m -- \
  torchrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node gpu \
  --rdzv-backend c10d --rdzv-endpoint "$first_machine:29400" --rdzv-id "$SLURM_JOB_ID" "$@"
code=$? # The highest of the machines' codes.

case $code in
  75) $ended_by_slurm || scontrol requeue "$SLURM_JOB_ID" ;;
  70) echo "The fault comes back every time. See: relight status $run_dir" >&2 ;;
esac
exit $code
