// A run of a cache's rows of 8 or 4 bits, listed for the products of stored_integers.hpp.
#pragma once

#include "nadaraya/detail/formats/int4.hpp"
#include "nadaraya/detail/formats/int8.hpp"
#include "nadaraya/detail/simd/integers.hpp"

#ifdef NADARAYA_INTEGER_DOTS

namespace nadaraya::detail {

/// Up to `run_keys` rows. The last one is repeated as padding.
template <class T>
struct StoredRun {
  /// The weights of so many keys share a step.
  static constexpr Index run_keys = 128;

  template <int Bits>
  using Block = std::conditional_t<Bits == 8, Int8Block, Int4Block>;

  /// Where the integers of a block start in a row.
  template <int Bits>
  static constexpr Index integers_at(Index block) {
    return 4 + block * Index{sizeof(Block<Bits>)} + Index{sizeof(Block<Bits>::scale)};
  }

  std::array<const std::byte*, run_keys> rows;
  alignas(64) std::array<std::int32_t, run_keys> centre_places;
  std::array<Index, centre_count> used_centres;  // other than the zeros
  Index used_count;
  Index count;
  Index row_bytes;  // 0 where the rows are listed

  /// Adds a centre to `used_centres`. They stay in rising order, so that no hidden key changes the
  /// order of a sum.
  NADARAYA_INLINE void note(Index place) {
    Index* const used = used_centres.data();
    Index i = used_count;
    while (i > 0 && used[i - 1] > place) --i;
    if (place == (i > 0 ? used[i - 1] : 0)) return;
    for (; i < used_count; ++i) std::swap(used[i], place);
    used[used_count++] = place;
  }

  /// Whether each of a pack of rows is measured from a centre.
  template <class P>
  NADARAYA_INLINE auto uses(Index place, Index key) const {
    P places;
    std::memcpy(&places.value, centre_places.data() + key, sizeof(places.value));
    return sums_as_float(places) == P(place);
  }

  /// Prefetches the rows that lie one run after these keys.
  NADARAYA_INLINE void prefetch(Span keys) const {
    const auto first = reinterpret_cast<std::uintptr_t>(rows[0]);
    for (Index i = (keys.begin + run_keys) * row_bytes; i < (keys.end + run_keys) * row_bytes;
         i += 64)
      prefetch_line<true>(first + static_cast<std::uintptr_t>(i));
  }

  /// Lists the rows and their centres, and writes their scales as blocks x `run_keys`.
  template <int Bits>
  NADARAYA_INLINE void open(const StoredRows& from, Span keys, Index blocks, T* scales) {
    count = keys.size();
    row_bytes = from.addresses != nullptr ? 0 : from.row_stride;
    used_count = 0;
    const Index padded = round_up(count, run_keys / 2);
    const std::byte** const list = rows.data();
    if (from.addresses != nullptr) std::copy_n(from.addresses + keys.begin, count, list);
    for (Index i = 0; from.addresses == nullptr && i < count; ++i)
      list[i] = from.data + (keys.begin + i) * from.row_stride;
    std::fill(list + count, list + padded, list[count - 1]);
    for (Index first = 0; first < padded; first += 16) {
      std::int32_t any = 0;
      NADARAYA_UNROLL
      for (Index i = 0; i < 16; ++i) {
        std::int32_t place = 0;
        std::memcpy(&place, list[first + i], sizeof(place));
        centre_places.begin()[first + i] = place;
        any |= place;
      }
      for (Index block = 0; block < blocks; ++block) {
        T* const to = scales + block * run_keys + first;
        NADARAYA_UNROLL
        for (Index i = 0; i < 16; ++i)
          to[i] =
              convert<T>(reinterpret_cast<const Block<Bits>*>(list[first + i] + 4)[block].scale);
      }
      for (Index i = first; any != 0 && i < first + 16; ++i) note(centre_places.begin()[i]);
    }
  }
};

}  // namespace nadaraya::detail

#endif
