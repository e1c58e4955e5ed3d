#!/bin/bash
# Stands in for srun, scontrol and torchrun, by the name that it is called by.
set -u

case ${0##*/} in
  scontrol)
    if [[ $1 == show ]]; then echo localhost; else echo "scontrol $*"; fi
    ;;
  srun) # One task for each machine, and the highest of their exit codes.
    while [[ $1 == -* ]]; do shift; done
    export SLURM_NTASKS=$SLURM_JOB_NUM_NODES SLURM_STEP_NUM_TASKS=$SLURM_JOB_NUM_NODES
    tasks=() highest=0
    for ((task = 0; task < SLURM_NTASKS; ++task)); do
      SLURM_PROCID=$task "$@" &
      tasks+=($!)
    done
    echo "${tasks[*]}" >"$TASKS_FILE"
    for pid in "${tasks[@]}"; do
      wait "$pid"
      highest=$(($? > highest ? $? : highest))
    done
    exit $highest
    ;;
  torchrun) # Two ranks of the test trainer on each machine.
    while [[ $1 == -* ]]; do shift 2; done
    exec "$@" ranks=$((2 * SLURM_NTASKS)) first=$((2 * SLURM_PROCID)) last=$((2 * SLURM_PROCID + 1))
    ;;
esac
