#!/bin/bash
# Prints a Python that has the packages which the tests use, installing them first if need be.
set -euo pipefail
# shellcheck source=tools/setup/common.sh
source "$(dirname "$0")/common.sh"

torch=2.10.0
requirements=$(dirname "$0")/requirements.txt

# PyPI's PyTorch brings gigabytes of CUDA libraries, so the CPU build comes from conda-forge.
install() {
  if [[ -z $(find_conda) ]]; then
    python3 -m venv "$1" && "$1/bin/pip" install -q "torch==$torch" -r "$requirements"
    return
  fi
  "$(find_conda)" create -y -q -p "$1" --override-channels -c conda-forge \
    python=3.12 "pytorch=$torch=cpu_generic*" numpy pip uv || return
  # Compiled now, or every test's first import would pay for it.
  "$1/bin/uv" pip install -q --system-certs --compile-bytecode -p "$1/bin/python" -r "$requirements"
}

env=$cache/python-$({ echo $torch && cat "$requirements"; } | sha256sum | cut -c1-8)
[[ -e $env/.ready ]] || say "installing PyTorch, JAX and the other packages that the tests use"
once "$env" install "$env"
echo "$env/bin/python"
