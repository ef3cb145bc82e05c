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

/// The same from the two points alone. If rounding leaves their values with one sign, it returns
/// the point whose value is nearer to 0.
template <class Function>
double root_between(const Function& function, double low, double high, double tolerance) {
  const FunctionValue a{low, function(low)};
  const FunctionValue b{high, function(high)};
  if ((a.value < 0) == (b.value < 0)) return std::abs(a.value) < std::abs(b.value) ? low : high;
  return find_root(function, a, b, tolerance);
}

}  // namespace nadaraya::detail
