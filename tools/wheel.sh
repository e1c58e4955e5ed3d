#!/bin/bash
# Usage: wheel.sh TREE DIR. Packs python/ and the built TREE/{bin,lib} into a wheel in DIR.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=tools/setup/common.sh
source tools/setup/common.sh
# shellcheck source=tools/packaging/tree.sh
source tools/packaging/tree.sh

# Not the tests' Python, which takes far longer to install.
setuptools=setuptools==80.9.0
install_tools() { python3 -m venv "$1" && "$1/bin/pip" install -q --disable-pip-version-check $setuptools; }
if [[ -n $(find_conda) ]]; then
  conda_env wheel python=3.10 $setuptools
else
  env=$cache/wheel-${setuptools#*==}
  once "$env" install_tools "$env"
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
copy_python python/relight "$work/relight"
copy_python python/startup "$work/relight/_native/lib/python"
cp python/pyproject.toml LICENSE NOTICE "$work"
install -D -t "$work/relight/_native/bin" "$1/bin/relight"
install -D -t "$work/relight/_native/lib" "$1"/lib/librelight{,_trace}.so

# Only conda's compiler comes with a glibc that old. Through ctypes, one wheel serves every Python.
platform=linux_x86_64
[[ -z $(find_conda) ]] || platform=manylinux_2_28_x86_64
printf '[bdist_wheel]\nplat_name = %s\n' $platform >"$work/setup.cfg"

out=$(realpath -m "$2")
cd "$work"
"$env/bin/python" -c 'import sys, setuptools.build_meta as b; b.build_wheel(sys.argv[1])' "$work/out" \
  >log 2>&1 || { cat log >&2 && die "could not build the wheel"; }
install -D -m 644 -t "$out" out/*.whl
echo "$out/$(basename out/*.whl)"
