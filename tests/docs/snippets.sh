#!/usr/bin/env bash
# Usage: snippets.sh COMPILER FLAGS...
# Compiles and runs every C++ block of the README and the docs.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
awk -f "$root/tests/docs/snippets.awk" "$root/README.md" "$root"/docs/*.md >snippets.cpp
"$@" snippets.cpp -pthread -o snippets
./snippets
