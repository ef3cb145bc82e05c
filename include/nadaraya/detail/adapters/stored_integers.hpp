// Decoding from a cache of 8 or 4 bits, for `ProductBits{8}`: its integers are multiplied where
// they lie, and never turned into floats. With a row x = centre + scale * (n - offset) in each
// block,
//
//   q . x = q . centre + sum over the blocks of  scale * step_q * (Q . n - offset * sum Q)
//   sum_j w_j x_j = sum_j w_j centre_j + step_u * sum_j U_j (n_j - offset)     w_j scale_j = step_u
//   U_j
//
// Q and U have 8 bits. `Int4` rows are rotated, so the queries and the sums are too.
#pragma once

#include "nadaraya/detail/engine/params.hpp"
#include "nadaraya/detail/formats/int4.hpp"
#include "nadaraya/detail/formats/int8.hpp"
#include "nadaraya/detail/ops/integer_product.hpp"

#ifdef NADARAYA_INTEGER_DOTS

namespace nadaraya::detail {

/// A worker's memory for both products.
template <class T = float>
class StoredIntegers {
 public:
  /// Beyond this many rows, it pays to round and pack whole tiles.
  static constexpr Index most_rows = 2 * strip_rows;

  StoredIntegers(const Shape& shape, Arena& memory)
      : key_columns_(round_up(shape.query_dim, block_columns)),
        width_(shape.query_dim),
        value_dim_(shape.value_dim),
        value_columns_(round_up(shape.value_dim, block_columns)),
        queries_(memory.take<T>(most_rows * key_columns_)),
        query_blocks_(memory.take<QueryBlock>(most_rows * key_columns_ / block_columns)),
        scales_(memory.take<T>(std::max(key_columns_, value_columns_) / block_columns * run_keys)),
        sums_(memory.take<T>(strip_rows * value_columns_)) {}

  /// `Bits` are those of the stored keys.
  template <int Bits>
  void round_queries(const Rows<T>& from) const {
    on_packs([=, self = *this]<class P>() NADARAYA_INLINE_LAMBDA {
      for (Index row = 0; row < from.rows; ++row) {
        T* const own = self.queries_ + row * self.key_columns_;
        for (Index c = 0; c < self.key_columns_; c += P::lanes)
          (c < self.width_ ? P::load(from.row(row) + c) : P(0)).store(own + c);
        if (Bits == 4) hadamard_row<P>(own, self.key_columns_, 1, own);
        for (Index c = 0; c < self.key_columns_; c += block_columns) {
          QueryBlock& block = self.query_blocks_[(row * self.key_columns_ + c) / block_columns];
          const P low = P::load(own + c);
          const P high = P::load(own + c + P::lanes);
          const P largest =
              fold(larger_bits(larger_bits(abs(low), abs(high)), P(0x1p-110F)), LargerBits{});
          const P rounded[2] = {nearest(low * (127 / largest)), nearest(high * (127 / largest))};
          auto* const bytes = reinterpret_cast<std::int8_t*>(block.words.data());
          rounded[0].store_bytes(bytes);
          rounded[1].store_bytes(bytes + P::lanes);
          block.step = largest.value[0] / 127;
          block.shift = -block.step * (Bits == 8 ? 128 : 7.5F) * lane_sum(rounded[0] + rounded[1]);
        }
      }
    });
  }

  /// The scores of the queries from `first_row` on.
  template <int Bits>
  void dot(const Scores<T>& scores, Index first_row, const StoredRows& keys, Index count) const {
    on_packs([=, self = *this]<class P>() NADARAYA_INLINE_LAMBDA {
      Run run;
      for (Index first = 0; first < count; first += run_keys) {
        const Index blocks = self.key_columns_ / block_columns;
        self.template open<Bits>(run, keys, {first, std::min(count, first + run_keys)}, blocks);
        const Scores<T> own{scores.data + first, scores.stride, scores.rows,
                            round_up(run.count, P::lanes)};
        self.template score_centres<P>(run, own, first_row, keys.centres);
        by_four_rows(own.rows, [&](const Index(&four)[4]) NADARAYA_INLINE_LAMBDA {
          for (Index key = 0; key < run.count; key += P::lanes) {
            if (four[0] == 0) run.prefetch({key, key + P::lanes});
            self.template score_pack<P, Bits>(run, own, four, first_row, key);
          }
        });
      }
    });
  }

  /// The product, whose weights have no sign and are padded with zeros to a whole pack.
  template <int Bits>
  void multiply(const Product<T>& p, const StoredRows& values) const {
    on_packs([=, self = *this]<class P>() NADARAYA_INLINE_LAMBDA {
      const Rows<T> sums{self.sums_, self.value_columns_, p.out.rows, self.value_columns_};
      for (Index i = 0; i < sums.rows * sums.stride; i += P::lanes) P(0).store(sums.data + i);
      const Index blocks = sums.columns / block_columns;
      Run run;
      for (Index first = 0; first < p.depth; first += run_keys) {
        self.template open<Bits>(run, values, {first, std::min(p.depth, first + run_keys)}, blocks);
        const LeftFactor<T> weights{p.a.data + first, p.a.row_stride};
        add_centres<P>(run, weights, sums, values.centres);
        by_four_rows(sums.rows, [&](const Index(&four)[4]) NADARAYA_INLINE_LAMBDA {
          for (Index block = 0; block < blocks; ++block) {
            if (four[0] == 0)
              run.prefetch({block * run_keys / blocks, (block + 1) * run_keys / blocks});
            self.template add_block<P, Bits>(run, weights, sums, four, block);
          }
        });
      }
      for (Index row = 0; row < sums.rows; ++row) {
        if (Bits == 4) hadamard_row<P>(sums.row(row), sums.columns, 1, sums.row(row));
        const P rescale = p.rescale.factors[row * p.rescale.step];
        for (Index c = 0; c < self.value_dim_; c += P::lanes)
          fma(rescale, P::load(p.out.row(row) + c), P::load(sums.row(row) + c))
              .store(p.out.row(row) + c);
      }
    });
  }

 private:
  static constexpr Index run_keys = 128;  // whose weights share a step, as in integer_tile.hpp

  template <int Bits>
  using Block = std::conditional_t<Bits == 8, Int8Block, Int4Block>;

  /// Where the integers of a block start in a row.
  template <int Bits>
  static constexpr Index integers_at(Index block) {
    return 4 + block * Index{sizeof(Block<Bits>)} + Index{sizeof(Block<Bits>::scale)};
  }

  struct QueryBlock {
    std::array<T, 8> words;
    T step;
    T shift;  // what the offset of the keys' integers adds
  };

  /// Some rows. Past the last, that one is repeated.
  struct Run {
    std::array<const std::byte*, run_keys> rows;
    alignas(64) std::array<std::int32_t, run_keys> centre_places;
    std::array<Index, centre_count> used_centres;  // other than the zeros
    Index used_count;
    Index count;
    Index row_bytes;  // 0 where the rows are listed

    NADARAYA_INLINE void note(Index place) {
      for (Index i = used_count - 1; i >= 0; --i) {
        if (used_centres.begin()[i] == place) return;
      }
      if (place != 0) used_centres.begin()[used_count++] = place;
    }

    /// Whether each of a pack of rows is measured from a centre.
    template <class P>
    NADARAYA_INLINE auto uses(Index place, Index key) const {
      P places;
      std::memcpy(&places.value, centre_places.data() + key, sizeof(places.value));
      return sums_as_float(places) == P(place);
    }

    /// Asks for the rows that are a run after some of these.
    NADARAYA_INLINE void prefetch(Span keys) const {
      const auto first = reinterpret_cast<std::uintptr_t>(rows[0]);
      for (Index i = (keys.begin + run_keys) * row_bytes; i < (keys.end + run_keys) * row_bytes;
           i += 64)
        prefetch_line<true>(first + static_cast<std::uintptr_t>(i));
    }
  };

  /// Only packs of 16 lanes have what this needs.
  template <class Body>
  NADARAYA_INLINE static void on_packs(const Body& body) {
    with_dots<8>([body]<class P>() NADARAYA_INLINE_LAMBDA {
      if constexpr (P::lanes == 16) body.template operator()<P>();
    });
  }

  /// Lists the rows, with their centres and their scales.
  template <int Bits>
  NADARAYA_INLINE void open(Run& run, const StoredRows& from, Span keys, Index blocks) const {
    run.count = keys.size();
    run.row_bytes = from.addresses != nullptr ? 0 : from.row_stride;
    run.used_count = 0;
    const Index padded = round_up(run.count, run_keys / 2);
    const std::byte** const rows = run.rows.data();
    if (from.addresses != nullptr) std::copy_n(from.addresses + keys.begin, run.count, rows);
    for (Index i = 0; from.addresses == nullptr && i < run.count; ++i)
      rows[i] = from.data + (keys.begin + i) * from.row_stride;
    std::fill(rows + run.count, rows + padded, rows[run.count - 1]);
    for (Index first = 0; first < padded; first += 16) {
      std::int32_t any = 0;
      NADARAYA_UNROLL
      for (Index i = 0; i < 16; ++i) {
        std::int32_t place = 0;
        std::memcpy(&place, rows[first + i], sizeof(place));
        run.centre_places.begin()[first + i] = place;
        any |= place;
      }
      for (Index block = 0; block < blocks; ++block) {
        T* const to = scales_ + block * run_keys + first;
        NADARAYA_UNROLL
        for (Index i = 0; i < 16; ++i)
          to[i] =
              convert<T>(reinterpret_cast<const Block<Bits>*>(rows[first + i] + 4)[block].scale);
      }
      for (Index i = first; any != 0 && i < first + 16; ++i) run.note(run.centre_places.begin()[i]);
    }
  }

  /// Sets the scores to q . centre.
  template <class P>
  NADARAYA_INLINE void score_centres(const Run& run, const Scores<T>& scores, Index first_row,
                                     const float* centres) const {
    for (Index row = 0; row < scores.rows; ++row) {
      T* const own = scores.row(row);
      for (Index key = 0; key < scores.columns; key += P::lanes) P(0).store(own + key);
      for (const Index place :
           std::span(run.used_centres.data(), run.used_centres.data() + run.used_count)) {
        P sum(0);
        for (Index c = 0; c < key_columns_; c += P::lanes)
          sum = fma(P::load(queries_ + (first_row + row) * key_columns_ + c),
                    P::load(centres + place + c), sum);
        sum = fold(sum, Plus{});
        for (Index key = 0; key < scores.columns; key += P::lanes)
          select(run.template uses<P>(place, key), sum, P::load(own + key)).store(own + key);
      }
    }
  }

  /// Adds to the scores of four rows and a pack of keys.
  template <class P, int Bits>
  NADARAYA_INLINE void score_pack(const Run& run, const Scores<T>& scores, const Index (&four)[4],
                                  Index first_row, Index key) const {
    const Index blocks = key_columns_ / block_columns;
    P totals[4];
    NADARAYA_UNROLL
    for (int i = 0; i < 4; ++i) totals[i] = P::load(scores.row(four[i]) + key);
    for (Index block = 0; block < blocks; ++block) {
      // Word w of each key goes to its lane of pack w.
      P words[8];
      NADARAYA_UNROLL
      for (int w = 0; w < Bits; ++w)
        load_parts<16 / Bits>(words[w], run.rows.data() + key + w, Bits, integers_at<Bits>(block));
      transpose<1, Bits>(words);
      NADARAYA_UNROLL
      for (int w = 0; w < Bits; ++w) {
        const auto bits = reinterpret_cast<typename P::Integers>(words[w].value);
        words[w] = P::from_bits(Bits == 8 ? bits ^ 0x80808080U : bits & 0x0f0f0f0fU);
        if constexpr (Bits == 4) words[w + 4] = P::from_bits(bits >> 4U & 0x0f0f0f0fU);
      }
      const QueryBlock* queries[4];
      P sums[4];
      NADARAYA_UNROLL
      for (int i = 0; i < 4; ++i) {
        queries[i] = query_blocks_ + (first_row + four[i]) * blocks + block;
        sums[i] = P(0);
      }
      NADARAYA_UNROLL
      for (int i = 0; i < 32; ++i)
        add_dots<8>(sums[i % 4], words[i / 4], P(queries[i % 4]->words.begin()[i / 4]));
      const P scales = P::load(scales_ + block * run_keys + key);
      NADARAYA_UNROLL
      for (int i = 0; i < 4; ++i)
        totals[i] = fma(fma(sums_as_float(sums[i]), P(queries[i]->step), P(queries[i]->shift)),
                        scales, totals[i]);
    }
    NADARAYA_UNROLL
    for (int i = 0; i < 4; ++i) totals[i].store(scores.row(four[i]) + key);
  }

  template <class P>
  NADARAYA_INLINE static void add_centres(const Run& run, LeftFactor<T> weights,
                                          const Rows<T>& sums, const float* centres) {
    for (const Index place :
         std::span(run.used_centres.data(), run.used_centres.data() + run.used_count)) {
      for (Index row = 0; row < sums.rows; ++row) {
        P total(0);
        for (Index key = 0; key < run.count; key += P::lanes)
          total += select(run.template uses<P>(place, key),
                          P::load(weights.data + row * weights.row_stride + key), P(0));
        total = fold(total, Plus{});
        for (Index c = 0; c < sums.columns; c += P::lanes)
          fma(total, P::load(centres + place + c), P::load(sums.row(row) + c))
              .store(sums.row(row) + c);
      }
    }
  }

  /// The integers of keys j, j + 16, j + 32 and j + 48, as a word for each of a block's columns.
  template <class P, int Bits, int... Lane>
  NADARAYA_INLINE static void load_columns(P (&columns)[2], const std::byte* const* rows,
                                           Index block,
                                           std::integer_sequence<int, Lane...> /*lanes*/) {
    P first;
    load_parts<16 / Bits>(first, rows, P::lanes, integers_at<Bits>(block));
    if constexpr (Bits == 8) {
      P second;
      load_parts<2>(second, rows + 2 * P::lanes, P::lanes, integers_at<Bits>(block));
      columns[0] = pick<(Lane % 4 * 8 + Lane / 4)...>(first, second);
      columns[1] = pick<(Lane % 4 * 8 + Lane / 4 + 4)...>(first, second);
      transpose_bytes(columns[0]);
      transpose_bytes(columns[1]);
    } else {
      first = pick<(Lane % 4 * 4 + Lane / 4)...>(first, first);
      transpose_bytes(first);
      const auto bits = reinterpret_cast<typename P::Integers>(first.value);
      columns[0] = P::from_bits(bits & 0x0f0f0f0fU);
      columns[1] = P::from_bits(bits >> 4U & 0x0f0f0f0fU);
    }
  }

  /// Adds to one block of four rows of sums.
  template <class P, int Bits>
  NADARAYA_INLINE void add_block(const Run& run, LeftFactor<T> weights, const Rows<T>& sums,
                                 const Index (&four)[4], Index block) const {
    const Index keys = round_up(run.count, run_keys / 2);
    alignas(64) T scaled[4][run_keys];
    P tops[4] = {P(0), P(0), P(0), P(0)};
    for (Index key = 0; key < keys; key += P::lanes) {
      const P scales = P::load(scales_ + block * run_keys + key);
      NADARAYA_UNROLL
      for (int i = 0; i < 4; ++i) {
        // A hidden key's scale may be NaN.
        const P weight =
            key < run.count ? P::load(weights.data + four[i] * weights.row_stride + key) : P(0);
        const P product = select(weight == 0, P(0), weight * scales);
        product.store(scaled[i] + key);
        tops[i] = larger_bits(product, tops[i]);
      }
    }
    alignas(64) T steps[P::lanes] = {};
    alignas(64) T reciprocals[P::lanes];
    store_four(tops, steps, LargerBits{});
    find_steps<P>(4, 255, steps, reciprocals);

    alignas(64) T words[4][run_keys / 4];
    P totals[4] = {P(0), P(0), P(0), P(0)};  // of the rounded weights
    for (Index key = 0; key < keys; key += 4 * P::lanes) {
      NADARAYA_UNROLL
      for (int i = 0; i < 4; ++i) {
        const P own = to_words<P, 8, false>(
            [&](int j) NADARAYA_INLINE_LAMBDA { return P::load(scaled[i] + key + j * P::lanes); },
            [&](int) NADARAYA_INLINE_LAMBDA { return reciprocals[i]; });
        own.store(words[i] + key / 4);
        if constexpr (Bits == 4)
          add_dots<8>(totals[i], own, P::from_bits(typename P::Integers{} + 0x01010101U));
      }
    }

    P products[4][2];
    NADARAYA_UNROLL
    for (int i = 0; i < 8; ++i) products[i / 2][i % 2] = P(0);
    for (Index word = 0; word < keys / 4; ++word) {
      P columns[2];
      load_columns<P, Bits>(columns, run.rows.data() + (word & -P::lanes) * 3 + word, block,
                            LaneList<P>{});
      NADARAYA_UNROLL
      for (int i = 0; i < 8; ++i)
        add_dots<8>(products[i / 2][i % 2], P(words[i / 2][word]), columns[i % 2]);
    }
    NADARAYA_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (i > 0 && four[i] == four[i - 1]) break;
      const P excess = Bits == 4 ? fold(sums_as_float(totals[i]), Plus{}) * 7.5F : P(0);
      NADARAYA_UNROLL
      for (int j = 0; j < 2; ++j) {
        T* const to = sums.row(four[i]) + block * block_columns + j * P::lanes;
        fma(sums_as_float(products[i][j]) - excess, P(steps[i]), P::load(to)).store(to);
      }
    }
  }

  Index key_columns_;  // in whole blocks, as `value_columns_`
  Index width_;
  Index value_dim_;
  Index value_columns_;
  T* queries_;  // rotated as the keys are
  QueryBlock* query_blocks_;
  T* scales_;  // blocks x the keys of a run
  T* sums_;
};

}  // namespace nadaraya::detail

#endif
