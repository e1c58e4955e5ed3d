#!/bin/bash
# Prints a Python that has the packages which the tests use, installing them first if need be.
set -euo pipefail
# shellcheck source=tools/setup/common.sh
source "$(dirname "$0")/common.sh"

packages=(safetensors==0.6.2 numpy)

install() {
  python3 -m venv "$1" && "$1/bin/pip" install -q --disable-pip-version-check "${packages[@]}" && return
  [[ -n $(find_conda) ]] || return 1
  rm -rf "$1"
  "$(find_conda)" create -y -q -p "$1" --override-channels -c conda-forge python=3.12 "${packages[@]}"
}

env=$cache/python-$(echo "${packages[*]}" | sha256sum | cut -c1-8)
once "$env" install "$env"
echo "$env/bin/python"
