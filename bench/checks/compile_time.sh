#!/usr/bin/env bash
# The least time to compile one call of attention, beside one product of two MatrixXf. The three
# files take turns.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
TIMEFORMAT=%R
read -ra eigen <<<"$(pkg-config --cflags eigen3)"

seconds() {
  local code="#include <$1>
void f(Eigen::MatrixXf& out, const Eigen::MatrixXf& x) { out = $2; }"
  printf '%s ' "$1"
  { time "${CXX:-c++}" -std=c++20 -O2 "-I$root/include" "${eigen[@]}" -c -x c++ - -o /dev/null <<<"$code"; } 2>&1
}

for _ in {1..15}; do
  seconds Eigen/Core 'x * x'
  seconds nadaraya/attention.hpp 'nadaraya::attention(x, x, x)'
  seconds nadaraya/nadaraya.hpp 'nadaraya::attention(x, x, x)'
done | sort -k2,2n | awk '!seen[$1]++ { if (!product) product = $2; printf "%-24s %5.2f s %5.2f x\n", $1, $2, $2 / product }'
