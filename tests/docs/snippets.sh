#!/usr/bin/env bash
# Usage: snippets.sh COMPILER FLAGS_AND_LIBRARIES...
# Compiles and runs every C++ block of the README and the docs, and checks what they print.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
awk -v expected=snippets.txt -f "$root/tests/docs/snippets.awk" "$root/README.md" "$root"/docs/*.md >snippets.cpp
"$1" snippets.cpp "${@:2}" -pthread -o snippets
./snippets | diff snippets.txt -
