#!/bin/bash
# Usage: check_tag.sh TAG. Fails unless TAG is "v" and the version of this checkout.
set -euo pipefail
version=$(grep -oP 'kVersion\[] = "\K[^"]+' "$(dirname "$0")/../../base/version.h")
[[ $1 == "v$version" ]] && exit
echo "The tag is $1, but base/version.h says $version. Tag v$version, or change the version." >&2
exit 1
