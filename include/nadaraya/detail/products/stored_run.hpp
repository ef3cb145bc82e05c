// A run of rows whose format shows its integers, opened for the products on those. What is
// one number for each key, or for each block, is gathered here so that the keys lie along the
// lanes.
#pragma once

#include "nadaraya/detail/ops/block_words.hpp"
#include "nadaraya/detail/products/row_list.hpp"

#ifdef NADARAYA_INTEGER_DOTS

namespace nadaraya::detail {

/// Up to `run_keys` rows of the format F. The rest of the run has the scale 0.
template <class F>
struct StoredRun {
  /// The weights of so many keys share a step. A tail that rounds to 0 then holds under 0.1% of
  /// them.
  static constexpr Index run_keys = 64;
  static constexpr bool has_zero = requires { F::zero; };
  static constexpr bool has_offsets = has_zero || requires(const F& row) { row.offset(); };

  float* scales;   // blocks x `run_keys`
  float* offsets;  // the same
  Index blocks;
  Index count = 0;
  const float* centres = nullptr;
  const std::byte* const* rows = nullptr;
  const std::byte* const* later = nullptr;
  alignas(64) float centre_places[run_keys];

  /// It writes up to two numbers for each block and key to `memory`.
  NADARAYA_INLINE StoredRun(float* memory, Index columns)
      : scales(memory), offsets(memory + columns / 32 * run_keys), blocks(columns / 32) {}

  [[nodiscard]] NADARAYA_INLINE auto part(Index key, Index block) const {
    return F::open(rows[key], centres).block(block);
  }

  /// The byte after each of `later` to prefetch with a block. Together they cover the next run.
  [[nodiscard]] NADARAYA_INLINE Index offset_of(Index block) const {
    if (share_ > 0) return block * run_keys * share_;
    return block == 0 ? 0 : F::bytes_for(32 * block + 32) - 1;
  }

  /// The run from `first` on, of `total` rows. Runs are opened in their order.
  template <class P>
  NADARAYA_INLINE void open(const StreamedRows& from, Index first, Index total) {
    const Index bytes = F::bytes_for(32 * blocks);
    if (first % RowList::most_rows == 0) list_.fill(from, first, total, bytes, run_keys);
    rows = list_.rows + first % RowList::most_rows;
    later = list_.later + first % RowList::most_rows;
    // Adjacent rows are asked for in the order of memory, so that new lines come at an even pace.
    const bool are_adjacent =
        reinterpret_cast<Index>(later[run_keys - 1]) - reinterpret_cast<Index>(later[0]) ==
        (run_keys - 1) * bytes;
    share_ = are_adjacent ? divide_up(bytes, blocks) : 0;
    if (are_adjacent) {
      RowList::list({const_cast<std::byte*>(later[0]), share_, 1, 1}, 0, run_keys, in_order_);
      later = in_order_;
    }
    count = std::min(run_keys, total - first);
    centres = from.rows.centres;
    // All is gathered before any is widened, so that the small stores have time to complete.
    for (Index block = 0; block < blocks; ++block) {
      gather(scales + block * run_keys,
             [&](Index key) NADARAYA_INLINE_LAMBDA { return part(key, block).scale(); });
      if constexpr (has_offsets && !has_zero)
        gather(offsets + block * run_keys,
               [&](Index key) NADARAYA_INLINE_LAMBDA { return part(key, block).offset(); });
    }
    if constexpr (F::is_centred) {
      gather(centre_places, [&](Index key) NADARAYA_INLINE_LAMBDA {
        return std::bit_cast<float>(F::centre_place(rows[key]));
      });
    }
    for (Index block = 0; block < blocks; ++block) {
      float* const own = scales + block * run_keys;
      widen<P, decltype(part(0, 0).scale())>(own);
      if constexpr (has_zero) {
        NADARAYA_UNROLL
        for (Index key = 0; key < run_keys; key += P::lanes)
          (P::load(own + key) * -F::zero).store(offsets + block * run_keys + key);
      } else if constexpr (has_offsets) {
        widen<P, decltype(part(0, 0).offset())>(offsets + block * run_keys);
      }
    }
    if constexpr (F::is_centred) {
      widen<P, float>(centre_places);
      NADARAYA_UNROLL
      for (Index key = 0; key < run_keys; key += P::lanes)
        sums_as_float(P::load(centre_places + key)).store(centre_places + key);
    }
  }

  /// Calls `visit(centre, uses)` for each centre but the zeros that a row is measured from, where
  /// `uses(key)` says which of a pack of rows are. They come in rising order, so that no hidden key
  /// changes the order of a sum.
  template <class P, class Visit>
  NADARAYA_INLINE void for_each_centre([[maybe_unused]] const Visit& visit) const {
    if constexpr (F::is_centred) {
      constexpr float none = 0x1p30F;
      for (P place(0);;) {
        P next(none);
        for (Index key = 0; key < run_keys; key += P::lanes) {
          const P own = P::load(centre_places + key);
          next = smaller(next, select(own > place, own, P(none)));
        }
        place =
            fold(next, [](const P& a, const P& b) NADARAYA_INLINE_LAMBDA { return smaller(a, b); });
        if (place.value[0] == none) return;
        visit(centres + static_cast<Index>(place.value[0]), [&](Index key) NADARAYA_INLINE_LAMBDA {
          return P::load(centre_places + key) == place;
        });
      }
    }
  }

 private:
  RowList list_;
  Index share_ = 0;  // of a row, for each block
  const std::byte* in_order_[run_keys];

  template <class S>
  static constexpr bool has_16_bits = OneOf<S, Eigen::half, Eigen::bfloat16>;

  /// Puts the numbers of all keys side by side, as floats or else in their 16 bits.
  template <class Number>
  NADARAYA_INLINE static void gather(float* to, const Number& number) {
    using S = std::conditional_t<has_16_bits<decltype(number(0))>, decltype(number(0)), float>;
    for (Index first = 0; first < run_keys; first += 16) {
      NADARAYA_UNROLL
      for (Index i = 0; i < 16; ++i)
        store_alone(reinterpret_cast<std::byte*>(to) + (first + i) * Index{sizeof(S)},
                    static_cast<S>(number(first + i)));
    }
  }

  /// Makes floats of what was gathered.
  template <class P, class S>
  NADARAYA_INLINE void widen(float* numbers) const {
    if constexpr (has_16_bits<S>) {
      NADARAYA_UNROLL
      for (Index key = run_keys - P::lanes; key >= 0; key -= P::lanes) {
        S pack[P::lanes];
        std::memcpy(static_cast<void*>(pack), numbers + key / 2, sizeof(pack));
        P::load(pack).store(numbers + key);
      }
    }
    for (Index key = count; key < run_keys; ++key) numbers[key] = 0;
  }
};

}  // namespace nadaraya::detail

#endif
