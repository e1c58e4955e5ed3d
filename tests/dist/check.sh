#!/bin/bash
# Checks what `make dist` ships, unpacked somewhere else. Prints a PASS or FAIL line for each case.
# shellcheck disable=SC2329 # The cases are called by name.
set -uo pipefail
cd "$(dirname "$0")/../.." || exit
# shellcheck source=tools/setup/common.sh
source tools/setup/common.sh
# shellcheck source=tools/setup/toolchain.sh
source tools/setup/toolchain.sh

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tools/dist.sh "$work/built" >"$work/log" 2>&1 || { cat "$work/log" && echo "FAIL make dist" && exit 1; }
tar -C "$work" -xzf "$work"/built/relight-*.tar.gz && rm -r "$work/built"
root=$work/relight
compiler=${CC:-gcc}
binutil() { "$("$compiler" -print-prog-name="$1")" "${@:2}"; }

library_exports_only_its_c_abi() {
  diff <(binutil nm -D --defined-only "$root/lib/librelight.so" | cut -d' ' -f3 | sort) \
    <(grep -oE '\brelight_[a-z_]+\(' "$root/include/relight/relight.h" | tr -d '(' | sort -u)
}

library_needs_only_glibc_2_28() {
  local needs
  needs=$(binutil objdump -p "$root/lib/librelight.so") || return
  ! grep NEEDED <<<"$needs" | grep -vE 'lib(c|m|dl|rt|pthread)\.so|ld-linux' || return
  # Only conda's compiler comes with a glibc that old.
  [[ -z $(find_conda) ]] || ! grep -E 'GLIBC_2\.(29|[3-9][0-9])' <<<"$needs"
}

the_readmes_program_survives_a_fault() (
  # shellcheck disable=SC2016 # These backticks are Markdown's.
  sed -n '/^```cpp/,/^```$/{/^```/d;p}' README.md >"$work/train.cc"
  cd "$work" &&
    "${compiler%gcc}g++" -std=c++17 -I"$root/include" train.cc -L"$root/lib" -lrelight \
      -Wl,-rpath,"$root/lib" -o train &&
    undisturbed=$(RELIGHT_DIR=undisturbed ./train) &&
    faulted=$(RELIGHT_INJECT=illegal_address@500 ./train) &&
    "$root/bin/relight" status --json runs/first | grep -qE '"restarts": ?1\b' &&
    [[ -n $faulted && $faulted == "$undisturbed" ]]
)

status=0
for case in library_exports_only_its_c_abi library_needs_only_glibc_2_28 \
  the_readmes_program_survives_a_fault; do
  if $case >"$work/log" 2>&1; then
    echo "PASS dist: $case"
  else
    cat "$work/log"
    echo "FAIL dist: $case"
    status=1
  fi
done
exit $status
