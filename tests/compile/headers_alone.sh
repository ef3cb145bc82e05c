#!/usr/bin/env bash
# Usage: headers_alone.sh COMPILER FLAGS...
# Each header that nadaraya.hpp names has to compile with nothing before it.
set -euo pipefail
grep '^#include' "$(dirname "$0")/../../include/nadaraya/nadaraya.hpp" | while read -r line; do
  "$@" -fsyntax-only -x c++ - <<<"$line"
done
