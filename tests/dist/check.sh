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
tar -C "$work" -xzf "$work"/built/relight-*.tar.gz && mv "$work"/built/*.whl "$work" && rm -r "$work/built"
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

# With the oldest Python that it supports, in a virtual environment with no other package.
the_wheel_works_alone() (
  python=python3
  if [[ -n $(find_conda) ]]; then
    conda_env wheel python=3.10 setuptools==80.9.0
    python=$env/bin/python
  fi
  cd "$work" && unset PYTHONPATH RELIGHT_PREFIX || exit
  cat >train.py <<'PY'
import importlib.metadata, sys
import relight
relight.supervise()
with relight.Run("runs/wheel", options={"snapshot_every": 1}) as run:
    run.state.total = 0
    for step in run.steps(10):
        run.state.total += step
assert sys.prefix != sys.base_prefix
print(run.state.total, importlib.metadata.version("relight"))
PY
  version=$("$root/bin/relight" --version | grep -oE '[0-9]+(\.[0-9]+)+')
  "$python" -m venv venv && venv/bin/pip install -q --no-index relight-*.whl &&
    [[ $(RELIGHT_INJECT=illegal_address@5 venv/bin/python train.py) == "45 $version" ]] &&
    venv/bin/relight status --json runs/wheel | grep -qE '"restarts": ?1\b' &&
    venv/bin/python -c 'import relight; assert relight.load("runs/wheel")["state"]["total"] == 45' &&
    ls venv/lib/*/site-packages/relight/{py.typed,_native/lib/librelight_trace.so}
)

status=0
for case in library_exports_only_its_c_abi library_needs_only_glibc_2_28 \
  the_readmes_program_survives_a_fault the_wheel_works_alone; do
  if $case >"$work/log" 2>&1; then
    echo "PASS dist: $case"
  else
    cat "$work/log"
    echo "FAIL dist: $case"
    status=1
  fi
done
exit $status
