// What the rows of an int8 cache are measured from.
//
// Real keys have channels that are large and nearly constant. Under a shared scale, one of them
// would round all its neighbours to 0. So a row may be stored as its difference from a centre. The
// centres are the rows at the positions 0, 1, 2, 4, 8 and so on. They follow a slow drift, and do
// not depend on how the sequence was cut into appends, or on what was truncated.
#pragma once

#include <vector>

#include "nadaraya/transformer/cache_options.hpp"

namespace nadaraya::detail {

class Centres {
 public:
  void allocate(const CacheOptions& options) {
    widths_ = {options.key_dim, options.values_in_keys ? 0 : options.value_dim};
    numbers_.resize(static_cast<std::size_t>(options.heads * count * (widths_[0] + widths_[1])));
  }

  /// Those of one head's keys (part 0) or values (part 1), of which the first is all zeros.
  [[nodiscard]] const float* of(std::size_t part, Index head) const {
    return numbers_.data() + start(part, head);
  }

  /// Where, from `of(part, head)` on, the centre for a new row starts. It is one of the last two,
  /// if that at least halves the row's largest number, and else the zeros.
  template <class Row>
  Index choose(std::size_t part, Index head, Index position, const Row& row) {
    const Index width = widths_[part];
    float* const all = numbers_.data() + start(part, head);
    const auto bits = static_cast<std::uint64_t>(position);
    const Index latest = std::min<Index>(static_cast<Index>(std::bit_width(bits)) + 1, count);
    for (Index c = 0; std::popcount(bits) <= 1 && latest < count && c < width; ++c)
      all[latest * width + c] = row(c);

    Index best = 0;
    Bits<float> limit = distance(row, all, width, exponent_bits<float>);
    if (limit >= exponent_bits<float>) return 0;
    limit = bits_of(std::bit_cast<float>(limit) / 2);
    for (const Index age : {0, 1}) {
      const Index candidate = std::min(latest, count - 1) - age;
      const Bits<float> found = distance(row, all + candidate * width, width, limit);
      if (found >= limit) continue;
      limit = found;
      best = candidate;
    }
    return best * width;
  }

 private:
  static constexpr Index count = 21;  // the last is at position 2^18

  [[nodiscard]] Index start(std::size_t part, Index head) const {
    return count * (head * (widths_[0] + widths_[1]) + (part == 1 ? widths_[0] : 0));
  }

  /// max |row - centre|, or anything from `limit` on. As bits, NaN counts as the largest.
  template <class Row>
  static Bits<float> distance(const Row& row, const float* centre, Index width, Bits<float> limit) {
    Bits<float> largest = 0;
    for (Index c = 0; c < width && largest < limit; ++c)
      largest = std::max(largest, bits_of(row(c) - centre[c]) & ~sign_bit<float>);
    return largest;
  }

  std::array<Index, 2> widths_{};
  std::vector<float> numbers_;
};

}  // namespace nadaraya::detail
