#!/usr/bin/env bash
# Includes point one way, and compiler extensions stay where a port would look for them.
set -euo pipefail
cd "$(dirname "$0")/../../include/nadaraya"

# From the bottom up. A header includes only from its own folder and from lower layers.
layer_of() {
  case $1 in
    core/*) echo 0 ;;
    detail/simd/*) echo 1 ;;
    concepts/*) echo 2 ;;
    detail/ops/*) echo 3 ;;
    detail/products/*) echo 4 ;;
    detail/formats/* | detail/numerics/* | detail/spatial/* | kernels/* | masks/* | modifiers/*) echo 5 ;;
    detail/engine/* | formats/*) echo 6 ;;
    detail/adapters/*) echo 7 ;;
    detail/backward/* | detail/summation/*) echo 8 ;;
    detail/routes/*) echo 9 ;;
    detail/call/* | detail/affine.hpp) echo 10 ;;
    transformer/* | linear/* | stats/* | hopfield.hpp) echo 12 ;;
    nadaraya.hpp) echo 13 ;;
    */*) echo "$1 is in no layer" >&2 && return 1 ;;
    *) echo 11 ;;
  esac
}

# An area, or a folder of detail/.
room_of() { [[ $1 =~ ^(detail/)?[^/]*/ ]] && echo "${BASH_REMATCH[0]}"; }

edges=$(grep -ro '^#include "nadaraya/[^"]*' . | sed 's|^\./||; s|:#include "nadaraya/| |')
status=0
while read -r from to; do
  above=$(layer_of "$from") below=$(layer_of "$to")
  if ((above < below)) || [[ $above == "$below" && $above != 11 && $(room_of "$from") != "$(room_of "$to")" ]]; then
    echo "$from may not include $to"
    status=1
  fi
done <<<"$edges"
tsort <<<"$edges" >/dev/null

# The engine knows formats only as a table of functions, and only the router knows the routes.
if grep -rnE 'include.*formats/' detail/{engine,products} | grep -v formats/format.hpp || grep -rn 'simd/isa/' detail/{engine,ops,products,formats} formats ||
  grep -rn 'Route::' . | grep -v '^\./detail/call/' || grep -rnE '#define _[A-Z]' .; then
  echo "These lines are in the wrong room"
  status=1
fi

if grep -rnE 'gnu::|__attribute__|__builtin|_Pragma|\basm\b|intrin\.h' . | grep -v '^\./\(detail/simd/\|core/config\|core/float_mode\)'; then
  echo "These extensions belong behind a macro of core/config.hpp"
  status=1
fi
exit "$status"
