// Where a function of one number crosses zero.
#pragma once

#include <cmath>
#include <utility>

namespace nadaraya::detail {

struct FunctionValue {
  double at;
  double value;
};

/// Between two points whose values differ in sign, by the Illinois form of the secant method.
template <class Function>
double find_root(const Function& function, FunctionValue a, FunctionValue b, double tolerance) {
  for (int step = 0; step < 200 && b.value != 0 && std::abs(b.at - a.at) > tolerance; ++step) {
    const double at = b.at - b.value / (b.value - a.value) * (b.at - a.at);
    if (at == b.at) break;
    const FunctionValue next{at, function(at)};
    if ((next.value < 0) == (b.value < 0)) {
      a.value /= 2;
    } else {
      a = b;
    }
    b = next;
  }
  return b.at;
}

}  // namespace nadaraya::detail
