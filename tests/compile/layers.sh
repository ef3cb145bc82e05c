#!/usr/bin/env bash
# Includes point one way, and compiler extensions stay where a port would look for them.
set -euo pipefail
cd "$(dirname "$0")/../../include/nadaraya"

# From the bottom up. A header includes only from its own folder and from lower layers.
layer_of() {
  case $1 in
    core/*) echo 0 ;;
    detail/simd/* | detail/pivoted_cholesky.hpp) echo 1 ;;
    concepts/*) echo 2 ;;
    detail/engine/*) echo 3 ;;
    kernels/* | masks/* | modifiers/*) echo 4 ;;
    detail/call/*) echo 5 ;;
    transformer/* | linear/* | stats/* | hopfield.hpp) echo 7 ;;
    nadaraya.hpp) echo 8 ;;
    */*) echo "$1 is in no layer" >&2 && return 1 ;;
    *) echo 6 ;;
  esac
}

edges=$(grep -ro '^#include "nadaraya/[^"]*' . | sed 's|^\./||; s|:#include "nadaraya/| |')
status=0
while read -r from to; do
  above=$(layer_of "$from") below=$(layer_of "$to")
  if ((above < below)) || [[ $above == "$below" && $above != 6 && ${from%%/*} != "${to%%/*}" ]]; then
    echo "$from may not include $to"
    status=1
  fi
done <<<"$edges"
tsort <<<"$edges" >/dev/null

if grep -rnE 'gnu::|__attribute__|__builtin|_Pragma|\basm\b|intrin\.h' . | grep -v '^\./\(detail/simd/\|core/config\|core/float_mode\)'; then
  echo "These extensions belong behind a macro of core/config.hpp"
  status=1
fi
exit "$status"
