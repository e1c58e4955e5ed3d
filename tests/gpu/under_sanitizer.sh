#!/bin/bash
# Runs the GPU cases that cause no fault under compute-sanitizer, with all their child processes.
# The current folder must be laid out like bazel-bin.
set -uo pipefail

cases=(
  'tests/include StreamOnGpu.*-*IllegalAccess'
  'tests/examples ExampleOnGpu.GradientsMatchThoseOfTheCpu'
  'tests/gpu Gpu.AnErrorThatLeavesTheContextHealthyReachesTheCaller'
  'tests/gpu Gpu.ACheckpointMovesToTheCpuAndBack'
  'tests/gpu StopSave.SigtermSavesAtTheNextStep'
)

# Some cases make calls fail on purpose, so only the kernels' errors count.
sanitized() {
  timeout 120 compute-sanitizer --target-processes all --report-api-errors no --error-exitcode 99 \
    "$1/gpu_test" --gtest_filter="$2" 2>&1
}

is_clean() {
  local output
  if output=$(sanitized "$@") && grep -q '^\[       OK \]' <<<"$output" &&
    grep -q 'ERROR SUMMARY: 0 errors' <<<"$output"; then
    echo "PASS sanitizer: $2"
  else
    printf '%s\nFAIL sanitizer: %s\n' "$(tail -n 30 <<<"$output")" "$2"
    return 1
  fi
}

sees_into_a_worker() {
  if [[ $(sanitized tests/gpu Injection.IllegalAddress) == *"Invalid __global__"* ]]; then
    echo "PASS sanitizer: it reports a planted illegal access"
  else
    echo "FAIL sanitizer: it missed a planted illegal access"
    return 1
  fi
}

sees_into_a_worker &
checks=($!)
for case in "${cases[@]}"; do
  is_clean "${case% *}" "${case#* }" &
  checks+=($!)
done
status=0
for pid in "${checks[@]}"; do wait "$pid" || status=1; done
exit $status
