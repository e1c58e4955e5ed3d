#!/bin/bash
# Usage: check.sh [--all | CASE...]. Checks what `make dist` ships, as docs/install.md says to use
# it, outside the checkout. Prints a PASS, SKIP or FAIL line for each case. --all adds the slow
# ones, of which three build the commit at HEAD from source. $PACKAGES may name a folder
# that already holds the tarball and the wheel.
set -uo pipefail
cd "$(dirname "$0")/../.." || exit
checkout=$PWD
# shellcheck source=tools/setup/common.sh
source tools/setup/common.sh
# shellcheck source=tools/setup/toolchain.sh
source tools/setup/toolchain.sh
# shellcheck source=tests/dist/user.sh
source tests/dist/user.sh
# shellcheck source=tests/dist/cases.sh
source tests/dist/cases.sh

case ${1:-} in
  "") cases=("${quick_cases[@]}") ;;
  --all) cases=("${quick_cases[@]}" "${slow_cases[@]}") ;;
  *) cases=("$@") ;;
esac
for case in "${cases[@]}"; do
  [[ " ${quick_cases[*]} ${slow_cases[*]} " == *" $case "* ]] ||
    { printf '%s\n' "$case is not one of the cases:" "${quick_cases[@]}" "${slow_cases[@]}" >&2 && exit 64; }
done

work=$(mktemp -d)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
if [[ -z ${PACKAGES:-} ]]; then
  PACKAGES=$work/built
  tools/dist.sh "$PACKAGES" >"$work/log" 2>&1 || { cat "$work/log" && echo "FAIL make dist" && exit 1; }
  rm -r "$PACKAGES/relight"
fi
tarball=$(echo "$PACKAGES"/*.tar.gz)
wheel=$(echo "$PACKAGES"/*.whl)
tar -C "$work" -xzf "$tarball"
export R=$work/relight
become_a_user "$work/compilers"

# In a folder of its own, until its first failing command.
run_case() {
  mkdir "$work/$1"
  (set -ex && cd "$work/$1" && "$1") >"$work/$1.log" 2>&1
  case $? in
    0) echo "PASS dist: $1" ;;
    "$skipped") echo "SKIP dist: $1: $(<"$work/$1/why-skipped")" ;;
    *) printf '%s\nFAIL dist: %s\n' "$(tail -n 40 "$work/$1.log")" "$1" && touch "$work/failed" ;;
  esac
}

for case in "${cases[@]}"; do
  while (($(jobs -rp | wc -l) >= $(nproc))); do wait -n; done
  run_case "$case" &
  [[ " ${slow_cases[*]} " != *" $case "* ]] || wait
done
wait
[[ ! -e $work/failed ]]
