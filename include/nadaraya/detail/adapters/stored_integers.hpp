// Decoding from a cache of 8 or 4 bits, for `ProductBits{8}`: its integers are multiplied where
// they lie, and never turned into floats. With a row x = centre + scale * (n - offset) in each
// block,
//
//   q . x = q . centre + sum over the blocks of  scale * step_q * (Q . n - offset * sum Q)
//   sum_j w_j x_j = sum_j w_j centre_j + step_u * sum_j U_j (n_j - offset)
//
// U_j is w_j scale_j, rounded, and step_u restores their sum to what it was before rounding. Q and
// U have 16 bits, as two bytes that are multiplied separately. With one byte, a large channel of a
// query would round the others to 0, and a dominant key would do the same to the other weights.
// `Int4` rows are rotated, so the queries and sums are too.
#pragma once

#include "nadaraya/detail/adapters/stored_run.hpp"
#include "nadaraya/detail/engine/params.hpp"
#include "nadaraya/detail/ops/integer_product.hpp"

#ifdef NADARAYA_INTEGER_DOTS

namespace nadaraya::detail {

/// The error of a score is in proportion to the product of its row's step and its key's.
struct PairSteps {
  const float* rows;
  const float* keys;
  float most_key;  // no key's is larger
  float limit;     // of the product
};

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
        sums_(memory.take<T>(strip_rows * value_columns_)),
        query_steps_(memory.take<T>(most_rows)),
        key_steps_(memory.take<T>(most_tile_keys<T>)) {}

  /// `Bits` are those of the stored keys.
  template <int Bits>
  void round_queries(const Rows<T>& from) const {
    on_packs([=, self = *this]<class P>() NADARAYA_INLINE_LAMBDA {
      for (Index row = 0; row < from.rows; ++row) {
        T* const own = self.queries_ + row * self.key_columns_;
        for (Index c = 0; c < self.key_columns_; c += P::lanes)
          (c < self.width_ ? P::load(from.row(row) + c) : P(0)).store(own + c);
        if (Bits == 4) hadamard_row<P>(own, self.key_columns_, 1, own);
        self.query_steps_[row] = 0;
        for (Index c = 0; c < self.key_columns_; c += block_columns) {
          QueryBlock& block = self.query_blocks_[(row * self.key_columns_ + c) / block_columns];
          const P low = P::load(own + c);
          const P high = P::load(own + c + P::lanes);
          const P largest =
              fold(larger_bits(larger_bits(abs(low), abs(high)), P(least_scale)), LargerBits{});
          auto* const bytes = reinterpret_cast<std::int8_t*>(block.words.data());
          P sum(0);
          for (Index i = 0; i < block_columns; i += P::lanes) {
            const P scaled = P::load(own + c + i) * (127 / largest);
            const P whole = nearest(scaled);
            const P fraction = nearest((scaled - whole) * 254);
            whole.store_bytes(bytes + i);
            fraction.store_bytes(bytes + block_columns + i);
            sum += fma(whole, P(254), fraction);
          }
          block.step = largest.value[0] / (127 * 254);
          block.shift = -block.step * (Bits == 8 ? 128 : 7.5F) * lane_sum(sum);
          self.query_steps_[row] = std::max(self.query_steps_[row], block.step);
        }
      }
    });
  }

  /// The scores of the queries from `first_row` on.
  template <int Bits>
  PairSteps dot(const Scores<T>& scores, Index first_row, const StoredRows& keys,
                Index count) const {
    // A key's integers have an RMS of about 64 or 4, and a score may be off by 0.004 in RMS.
    PairSteps steps{query_steps_ + first_row, key_steps_, 0,
                    0.004F / (Bits == 8 ? 64 : 4) / std::sqrt(static_cast<T>(key_columns_) / 12)};
    on_packs([=, &steps, self = *this]<class P>() NADARAYA_INLINE_LAMBDA {
      Run run;
      P most(0);
      for (Index first = 0; first < count; first += run_keys) {
        const Index blocks = self.key_columns_ / block_columns;
        run.template open<Bits>(keys, {first, std::min(count, first + run_keys)}, blocks,
                                self.scales_);
        const Scores<T> own{scores.data + first, scores.stride, scores.rows,
                            round_up(run.count, P::lanes)};
        self.template score_centres<P>(run, own, first_row, keys.centres);
        by_few_rows(own.rows, [&]<int Height>(const Index(&few)[Height]) NADARAYA_INLINE_LAMBDA {
          for (Index key = 0; key < run.count; key += P::lanes) {
            if (few[0] == 0) run.prefetch({key, key + P::lanes});
            self.template score_pack<P, Bits>(run, own, few, first_row, key);
          }
        });
        for (Index key = 0; key < run.count; key += P::lanes) {
          P step(0);
          for (Index block = 0; block < blocks; ++block)
            step = larger_bits(step, P::load(self.scales_ + block * run_keys + key));
          step.store(self.key_steps_ + first + key);
          most = larger_bits(most, step);
        }
      }
      steps.most_key = fold(most, LargerBits{}).value[0];
    });
    return steps;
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
        run.template open<Bits>(values, {first, std::min(p.depth, first + run_keys)}, blocks,
                                self.scales_);
        const LeftFactor<T> weights{p.a.data + first, p.a.row_stride};
        add_centres<P>(run, weights, sums, values.centres);
        by_few_rows(sums.rows, [&]<int Height>(const Index(&few)[Height]) NADARAYA_INLINE_LAMBDA {
          for (Index block = 0; block < blocks; ++block) {
            if (few[0] == 0)
              run.prefetch({block * run_keys / blocks, (block + 1) * run_keys / blocks});
            self.template add_block<P, Bits>(run, weights, sums, few, block);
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
  using Run = StoredRun<T>;
  static constexpr Index run_keys = Run::run_keys;

  struct QueryBlock {
    std::array<T, 16> words;  // the integers, and then their remainders in 254ths
    T step;
    T shift;  // what the offset of the keys' integers adds
  };

  /// Only packs of 16 lanes have what this needs.
  template <class Body>
  NADARAYA_INLINE static void on_packs(const Body& body) {
    with_dots<8>([body]<class P>() NADARAYA_INLINE_LAMBDA {
      if constexpr (P::lanes == 16) body.template operator()<P>();
    });
  }

  /// As `by_four_rows`, but the last one or two rows go as two.
  template <class Body>
  NADARAYA_INLINE static void by_few_rows(Index rows, const Body& body) {
    const Index paired = (rows - 1) % 4 < 2 ? (rows - 1) & -4 : rows;
    by_four_rows(paired, body);
    const Index last[] = {paired, rows - 1};
    if (paired < rows) body(last);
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

  /// Adds to the scores of a few rows and a pack of keys.
  template <class P, int Bits, int Height>
  NADARAYA_INLINE void score_pack(const Run& run, const Scores<T>& scores,
                                  const Index (&few)[Height], Index first_row, Index key) const {
    const Index blocks = key_columns_ / block_columns;
    P totals[Height];
    NADARAYA_UNROLL
    for (int i = 0; i < Height; ++i) totals[i] = P::load(scores.row(few[i]) + key);
    for (Index block = 0; block < blocks; ++block) {
      // Word w of each key goes to its lane of pack w.
      P words[8];
      NADARAYA_UNROLL
      for (int w = 0; w < Bits; ++w)
        load_parts<16 / Bits>(words[w], run.rows.data() + key + w, Bits,
                              Run::template integers_at<Bits>(block));
      transpose<1, Bits>(words);
      NADARAYA_UNROLL
      for (int w = 0; w < Bits; ++w) {
        const auto bits = reinterpret_cast<typename P::Integers>(words[w].value);
        words[w] = P::from_bits(Bits == 8 ? bits ^ 0x80808080U : bits & 0x0f0f0f0fU);
        if constexpr (Bits == 4) words[w + 4] = P::from_bits(bits >> 4U & 0x0f0f0f0fU);
      }
      const QueryBlock* queries[Height];
      P sums[Height][2];
      NADARAYA_UNROLL
      for (int i = 0; i < Height; ++i) {
        queries[i] = query_blocks_ + (first_row + few[i]) * blocks + block;
        sums[i][0] = sums[i][1] = P(0);
      }
      NADARAYA_UNROLL
      for (int w = 0; w < 8; ++w) {
        NADARAYA_UNROLL
        for (int i = 0; i < 2 * Height; ++i)
          add_dots<8>(sums[i / 2][i % 2], words[w],
                      P(queries[i / 2]->words.begin()[i % 2 * 8 + w]));
      }
      const P scales = P::load(scales_ + block * run_keys + key);
      NADARAYA_UNROLL
      for (int i = 0; i < Height; ++i) {
        const P sum = fma(sums_as_float(sums[i][0]), P(254), sums_as_float(sums[i][1]));
        totals[i] = fma(fma(sum, P(queries[i]->step), P(queries[i]->shift)), scales, totals[i]);
      }
    }
    NADARAYA_UNROLL
    for (int i = 0; i < Height; ++i) totals[i].store(scores.row(few[i]) + key);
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
    load_parts<16 / Bits>(first, rows, P::lanes, Run::template integers_at<Bits>(block));
    if constexpr (Bits == 8) {
      P second;
      load_parts<2>(second, rows + 2 * P::lanes, P::lanes, Run::template integers_at<Bits>(block));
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

  /// Adds to one block of a few rows of sums.
  template <class P, int Bits, int Height>
  NADARAYA_INLINE void add_block(const Run& run, LeftFactor<T> weights, const Rows<T>& sums,
                                 const Index (&few)[Height], Index block) const {
    const Index keys = round_up(run.count, run_keys / 2);
    alignas(64) T scaled[Height][run_keys];
    P tops[4] = {P(0), P(0), P(0), P(0)};
    P totals[4] = {P(0), P(0), P(0), P(0)};
    for (Index key = 0; key < keys; key += P::lanes) {
      const P scales = P::load(scales_ + block * run_keys + key);
      NADARAYA_UNROLL
      for (int i = 0; i < Height; ++i) {
        // A hidden key's scale may be NaN.
        const P weight =
            key < run.count ? P::load(weights.data + few[i] * weights.row_stride + key) : P(0);
        const P product = select(weight == 0, P(0), weight * scales);
        product.store(scaled[i] + key);
        tops[i] = larger_bits(product, tops[i]);
        totals[i] += product;
      }
    }
    alignas(64) T factors[P::lanes] = {};
    store_four(tops, factors, LargerBits{});
    (65535 / larger_bits(P::load(factors), P(least_scale))).store(factors);
    T exact_sums[4];
    store_four(totals, exact_sums);

    alignas(64) T words[Height][2][run_keys / 4];  // the high bytes, and the low ones
    NADARAYA_UNROLL
    for (int i = 0; i < Height; ++i) {
      P bytes[2] = {P(0), P(0)};
      for (Index key = 0; key < keys; key += 4 * P::lanes) {
        const auto pairs = [&](int first) NADARAYA_INLINE_LAMBDA {
          return to_words<P, 16, false>(
              [&](int j) NADARAYA_INLINE_LAMBDA {
                return P::load(scaled[i] + key + (first + 2 * j) * P::lanes);
              },
              [&](int) NADARAYA_INLINE_LAMBDA { return factors[i]; });
        };
        const auto even = reinterpret_cast<typename P::Integers>(pairs(0).value);
        const auto odd = reinterpret_cast<typename P::Integers>(pairs(1).value);
        constexpr std::uint32_t low = 0x00ff00ff;
        const P own[2] = {P::from_bits((even >> 8U & low) | (odd & ~low)),
                          P::from_bits((even & low) | (odd << 8U & ~low))};
        NADARAYA_UNROLL
        for (int j = 0; j < 2; ++j) {
          own[j].store(words[i][j] + key / 4);
          add_dots<8>(bytes[j], own[j], P::from_bits(typename P::Integers{} + 0x01010101U));
        }
      }
      totals[i] = joined(bytes);
    }
    T rounded_sums[4];
    store_four(totals, rounded_sums);

    P products[Height][2][2];  // by row, half of the block, and byte
    NADARAYA_UNROLL
    for (int n = 0; n < 4 * Height; ++n) products[n / 4][n / 2 % 2][n % 2] = P(0);
    for (Index word = 0; word < keys / 4; ++word) {
      P columns[2];
      load_columns<P, Bits>(columns, run.rows.data() + (word & -P::lanes) * 3 + word, block,
                            LaneList<P>{});
      NADARAYA_UNROLL
      for (int n = 0; n < 4 * Height; ++n)
        add_dots<8>(products[n / 4][n / 2 % 2][n % 2], P(words[n / 4][n % 2][word]),
                    columns[n / 2 % 2]);
    }
    NADARAYA_UNROLL
    for (int i = 0; i < Height; ++i) {
      if (i > 0 && few[i] == few[i - 1]) break;
      const P step = exact_sums[i] / std::max<T>(rounded_sums[i], 1);
      const P excess = Bits == 4 ? rounded_sums[i] * 7.5F : 0;
      NADARAYA_UNROLL
      for (int j = 0; j < 2; ++j) {
        T* const to = sums.row(few[i]) + block * block_columns + j * P::lanes;
        fma(joined(products[i][j]) - excess, step, P::load(to)).store(to);
      }
    }
  }

  /// One sum from that over the high bytes and that over the low ones.
  template <class P>
  NADARAYA_INLINE static P joined(const P (&sums)[2]) {
    return fma(sums_as_float(sums[0]), P(256), sums_as_float(sums[1]));
  }

  Index key_columns_;  // in whole blocks, as `value_columns_`
  Index width_;
  Index value_dim_;
  Index value_columns_;
  T* queries_;  // rotated as the keys are
  QueryBlock* query_blocks_;
  T* scales_;  // blocks x the keys of a run
  T* sums_;
  T* query_steps_;  // the largest among the blocks of each, as for the keys
  T* key_steps_;
};

}  // namespace nadaraya::detail

#endif
