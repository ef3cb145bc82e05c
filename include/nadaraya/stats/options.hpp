// The options that several estimators take.
#pragma once

#include "nadaraya/core/list.hpp"

namespace nadaraya {

/// How much each row of a sample counts. They must be finite and not negative, and not all zero.
/// A row of weight 0 is left out, whatever it holds.
struct SampleWeights : NumberList<double> {
  using NumberList::NumberList;
};

/// 0 fits a constant, which is Nadaraya-Watson and the default. 1 fits a line.
struct Degree {
  int value = 0;
};

/// Each query's bandwidth is the distance to its `count`-th nearest point, which it just includes.
/// The kernel's own bandwidth then only sets the units of the columns against each other.
struct NearestNeighbors {
  Index count = 0;
};

}  // namespace nadaraya
