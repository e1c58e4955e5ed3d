#!/bin/bash
# Usage: embed.sh SYMBOL FILE. Prints C++ that defines relight::SYMBOL as FILE's bytes.
set -euo pipefail
echo "namespace relight { alignas(16) extern const unsigned char $1[] = {"
od -An -v -tu1 "$2" | sed 's/[0-9]\+/&,/g'
echo "}; }"
