#!/usr/bin/env bash
# The least time to compile one call of attention, beside one product of two MatrixXf.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
TIMEFORMAT=%R
read -ra eigen <<<"$(pkg-config --cflags eigen3)"

seconds() {
  local code="#include <$1>
void f(Eigen::MatrixXf& out, const Eigen::MatrixXf& x) { $2; }"
  for _ in 1 2 3; do
    time "${CXX:-c++}" -std=c++20 -O2 "-I$root/include" "${eigen[@]}" -c -x c++ - -o /dev/null <<<"$code"
  done 2>&1 | sort -n | head -n 1
}

echo "A product of two matrices: $(seconds Eigen/Core 'out = x * x') s"
for header in attention nadaraya; do
  echo "attention, with $header.hpp: $(seconds "nadaraya/$header.hpp" 'out = nadaraya::attention(x, x, x)') s"
done
