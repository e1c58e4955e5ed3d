#!/bin/bash
# Prints the folders for the PATH that hold rclone and what it mounts with, installing them first if
# need be.
set -euo pipefail
# shellcheck source=tools/setup/common.sh
source "$(dirname "$0")/common.sh"

if [[ -n $(find_conda) ]]; then
  conda_env rclone rclone=1.73.3 libfuse3
  echo "$env/bin:$env/sbin"
else
  found=$(command -v rclone) || die "found no rclone. Install it, or micromamba, mamba or conda"
  dirname "$found"
fi
