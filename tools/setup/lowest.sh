#!/bin/bash
# Prints a folder that holds the lowest versions of the frameworks, installing them first if need be.
# It goes first on the PYTHONPATH of python.sh's Python.
set -euo pipefail
# shellcheck source=tools/setup/common.sh
source "$(dirname "$0")/common.sh"

python=$("$(dirname "$0")/python.sh")
requirements=$(dirname "$0")/lowest.txt
folder=$cache/lowest-$({ echo "$python" && cat "$requirements"; } | sha256sum | cut -c1-8)
[[ -e $folder/.ready ]] || say "installing the lowest versions of Transformers and Lightning"
once "$folder" "$python" -m pip install -q --root-user-action=ignore --no-deps --target "$folder" \
  -r "$requirements"
echo "$folder"
