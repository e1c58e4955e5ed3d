#!/bin/bash
# Usage: wheel_from_source.sh DIR. Builds only what the wheel holds, and prints the wheel's path.
# pip deletes its checkout afterwards, so this leaves no Bazel server and no output base behind.
set -euo pipefail
out=$(realpath -m "$1")
cd "$(dirname "$0")/../.."
LIBRARY_ONLY=1
# shellcheck source=tools/setup/common.sh
source tools/setup/common.sh
# shellcheck source=tools/setup/toolchain.sh
source tools/setup/toolchain.sh
# shellcheck source=tools/packaging/tree.sh
source tools/packaging/tree.sh

work=$(mktemp -d)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
mapfile -t labels < <(labels_of "${product[@]}")
"${bazel[@]}" --batch --output_base="$work/base" build "${bazel_flags[@]}" \
  --symlink_prefix="$work/bazel-" "${labels[@]}" >&2
install_built "$work/bazel-bin" "$work/tree" "${product[@]}"
tools/wheel.sh "$work/tree" "$out"
