// The products of some variables, up to a degree.
#pragma once

#include <vector>

#include "nadaraya/core/types.hpp"

namespace nadaraya::detail {

/// An earlier monomial of the list, times the variable of one column.
struct MonomialStep {
  Index parent = 0;
  Index column = 0;
  int degree = 0;
};

/// 1, then each variable, then their products by rising degree.
template <class Step = MonomialStep>
std::vector<Step> list_monomials(Index columns, Index degree) {
  std::vector<Step> all(1);
  for (Index a = 0; all.begin()[a].degree < degree; ++a) {
    const Step parent = all.begin()[a];
    for (Index c = parent.column; c < columns; ++c) all.push_back({a, c, parent.degree + 1});
  }
  return all;
}

}  // namespace nadaraya::detail
