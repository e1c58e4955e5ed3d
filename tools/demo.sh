#!/bin/bash
# Trains the Fashion-MNIST example twice, once with real faults, and compares the results.
set -euo pipefail
cd "$(dirname "$0")/.."
steps=1000
faults=illegal_address@200,kill@400,illegal_instruction@600,segv@800

data=$(tools/setup/fashion_mnist.sh)
tools/bazel build //:bin/relight //examples/fashion_mnist
mkdir -p runs
dir=$(mktemp -d runs/demo-XXXX)
train=(bazel-bin/examples/fashion_mnist/fashion_mnist --steps "$steps" --data "$data" --dir)
unset "${!RELIGHT_@}"

"${train[@]}" "$dir/undisturbed" >"$dir/undisturbed.log" 2>&1 &
undisturbed=$!
trap 'kill $undisturbed 2>/dev/null && wait $undisturbed || true' EXIT

printf '\nTraining for %d steps with RELIGHT_INJECT=%s\n' "$steps" "$faults"
printf 'An undisturbed run trains beside it.\n\n'
RELIGHT_INJECT=$faults "${train[@]}" "$dir/faults"

trap - EXIT
wait $undisturbed || { cat "$dir/undisturbed.log" && exit 1; }
printf '\n$ bazel-bin/bin/relight status %s\n' "$dir/faults"
bazel-bin/bin/relight status "$dir/faults"

# The run above had the terminal, for its progress line. Started again, it only reports.
"${train[@]}" "$dir/faults" >"$dir/faults.log" 2>&1 || { cat "$dir/faults.log" && exit 1; }

figure() { sed -n "s/^$1 //p" "$dir/$2.log"; }
printf '\n%-13s %-15s %s\n' "" "test accuracy" "state digest"
for run in undisturbed faults; do
  printf '%-13s %-15s %s\n' $run "$(figure 'test accuracy' $run)" "$(figure 'state digest' $run)"
done
digest=$(figure 'state digest' faults)
if [[ -z $digest || $digest != "$(figure 'state digest' undisturbed)" ]]; then
  echo "The digests differ."
  exit 1
fi
echo "The digests are equal: the faults changed no bit."
