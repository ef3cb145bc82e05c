// Keeps the features of a normalised memory in range. Each row c of the state has a log scale m_c
// <= 0, and holds its sums divided by e^m_c. The scale is 0 unless all keys that the row remembers
// are tiny. A change of scale from m to m' acts as one more gate, and a common factor on a query
// cancels out of its output. So the decay, the key and the query become:
//
//   G_c e^(m_c - m'_c),   k_c e^-m'_c,   q_c e^(m_c - shift)
#pragma once

#include "nadaraya/detail/ops/rows.hpp"

namespace nadaraya::detail {

/// The log of the least feature that needs no scale. The product of two such does not underflow.
inline constexpr double least_log_feature = -30;

/// Whether the first `width` features of each row need no scale. A NaN does not count.
template <class T>
bool are_in_range(const Rows<T>& features, Index width) {
  return vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    constexpr T least = static_cast<T>(0x1p-43);
    P outside(0);
    for (Index row = 0; row < features.rows; ++row) {
      for (Index c = 0; c < width; c += P::lanes) {
        const P x = P::load(features.row(row) + c);
        outside = select((x < least || x > 1 / least) && P::iota() < width - c, P(1), outside);
      }
    }
    return lane_sum(outside) == 0;
  });
}

/// Turns the logs of a query's features into features for rows of these scales.
template <class T>
void scale_query(T* logs, const T* scales, Index width) {
  double shift = std::numeric_limits<double>::lowest();
  for (Index c = 0; c < width; ++c) shift = std::max(shift, double{logs[c]} + scales[c]);
  for (Index c = 0; c < width; ++c)
    logs[c] = static_cast<T>(std::exp(double{logs[c]} + scales[c] - shift));
}

/// The next scale of a row whose remaining sums have the size `kept`, when a key's feature is
/// added.
template <class T>
T next_scale(T scale, double kept, T log_feature) {
  const double largest = std::max<double>(scale + std::log(kept), log_feature);
  return is_finite(largest) ? static_cast<T>(std::min(largest - least_log_feature, 0.0)) : 0;
}

}  // namespace nadaraya::detail
