// Queries times keys on the integers of a quantised format, which are multiplied where they lie.
// With k = centre + scale * n + offset in each block of a key,
//
//   q . k = q . centre + sum over the blocks of  step_q scale (Q . n) + offset sum q
//
// Q has 16 bits. With 8, a large channel of a query would round the others to 0. Where a format
// turns its rows, the queries are turned too.
#pragma once

#include "nadaraya/detail/products/integer.hpp"
#include "nadaraya/detail/products/stored_run.hpp"

#ifdef NADARAYA_INTEGER_DOTS

namespace nadaraya::detail {

/// A worker's queries times keys of the format F.
template <class F>
class StoredDots {
 public:
  /// A score may be off by `most_error` in RMS.
  StoredDots(Index width, float most_error, Arena& memory)
      : width_(width),
        columns_(round_up(width, 32)),
        most_error_(most_error),
        queries_(memory.take<float>(least_rounded_rows * columns_)),
        words_(memory.take<float>(least_rounded_rows * columns_ / 2)),
        block_sums_(memory.take<float>(least_rounded_rows * columns_ / 32)),
        query_steps_(memory.take<float>(least_rounded_rows)),
        key_sizes_(memory.take<float>(most_tile_keys<float>)),
        scales_(memory.take<float>(2 * columns_ / 32 * Run::run_keys)) {}

  void start_block(const Rows<float>& queries) {
    given_ = queries;
    has_queries_ = false;
  }

  void dot(KeyTile<float>& tile, const Product<float>& exact, Span keys) {
    if (!std::exchange(has_queries_, true)) round_queries();
    const StreamedRows stream = tile.stream(/*of_values=*/false, keys.begin);
    const Index row = (exact.a.data - given_.data) / given_.stride;
    // The rounding of Q adds to a score an RMS of step_q |k| / sqrt(12). A block of zeros stands
    // for the format, so that no hidden key changes the limit.
    alignas(64) static constexpr std::array<std::byte, F::bytes_for(32)> zeros{};
    const float limit = most_error_ * std::sqrt(12.0F / 32) /
                        typical_size(F::open(zeros.data(), stream.rows.centres).integers());
    mend(exact, {query_steps_ + row, key_sizes_, multiply(exact.out, row, stream), limit},
         [&](const Product<float>& p) { tile.stored().keys.decoder->dot(p, {stream.rows}); });
  }

 private:
  using Run = StoredRun<F>;
  using Totals = float[strip_rows][Run::run_keys];

  template <class P, int... Lane>
  NADARAYA_INLINE static P paired(const P& x, std::integer_sequence<int, Lane...> /*lanes*/) {
    return pick<((Lane & -4) + Lane % 2 * 2 + Lane / 2 % 2)...>(x, x);
  }

  void round_queries() const {
    with_dots([self = *this]<class P>() NADARAYA_INLINE_LAMBDA {
      for (Index row = 0; row < self.given_.rows; ++row) {
        float* const own = self.queries_ + row * self.columns_;
        for (Index c = 0; c < self.columns_; c += P::lanes)
          (c < self.width_ ? P::load(self.given_.row(row) + c) : P(0)).store(own + c);
        if constexpr (requires { F::template turn<P>(own, 0); })
          F::template turn<P>(own, self.columns_);
        P largest(least_scale);
        for (Index c = 0; c < self.columns_; c += P::lanes)
          largest = larger_bits(largest, abs(P::load(own + c)));
        largest = fold(largest, LargerBits{});
        self.query_steps_[row] = largest.value[0] / 32767;
        for (Index first = 0; first < self.columns_; first += 32) {
          P sum(0);
          for (Index c = first; c < first + 32; c += P::lanes) {
            sum += P::load(own + c);
            const P x = paired(P::load(own + c), LaneList<P>{});
            const P rounded = fma(x, 32767 / largest, P(0x1.8p23F));
            P::from_bits(reinterpret_cast<typename P::Integers>(rounded.value) & 0xffffU)
                .template store_bits<std::uint16_t>(self.words_ + (row * self.columns_ + c) / 2);
          }
          self.block_sums_[(row * self.columns_ + first) / 32] = lane_sum(sum);
        }
      }
    });
  }

  /// Writes the scores of the queries from `first_row` on, and the length of each key's scales.
  /// Returns the greatest of those.
  float multiply(const Scores<float>& scores, Index first_row, const StreamedRows& keys) const {
    float greatest = 0;
    with_word_dots(
        [=, &keys, &greatest, self = *this]<class P, bool IsFused>() NADARAYA_INLINE_LAMBDA {
          Run run(self.scales_, self.columns_);
          P most(0);
          for (Index first = 0; first < scores.columns; first += Run::run_keys) {
            run.template open<P>(keys, first, scores.columns);
            const Scores<float> own{scores.data + first, scores.stride, scores.rows,
                                    round_up(run.count, P::lanes)};
            alignas(64) Totals totals;
            for (Index key = 0; key < own.columns; key += P::Target::product_packs * P::lanes) {
              for (Index block = 0; block < run.blocks; ++block)
                self.template add_block<P, IsFused>(run, key, block,
                                                    {first_row, first_row + own.rows}, totals);
            }
            self.template finish<P>(run, totals, own, first_row);
            for (Index key = 0; key < own.columns; key += P::lanes) {
              P squares(0x1p-120F);  // in place of those that underflow
              for (Index block = 0; block < run.blocks; ++block) {
                const P scale = P::load(run.scales + block * Run::run_keys + key);
                squares = fma(scale, scale, squares);
              }
              sqrt(squares).store(self.key_sizes_ + first + key);
              most = larger_bits(most, squares);
            }
          }
          greatest = sqrt(fold(most, LargerBits{})).value[0];
        });
    return greatest;
  }

  /// Adds scale (Q . n) for one block of a few packs of keys. Their words are first put side by
  /// side, so that a lane is a key and no sum runs across the lanes.
  template <class P, bool IsFused>
  NADARAYA_INLINE void add_block(const Run& run, Index key, Index block, Span rows,
                                 Totals& totals) const {
    constexpr int packs = P::Target::product_packs;
    const std::byte* const* const later = run.later + key;
    const Index offset = run.offset_of(block);
    alignas(64) float words[16][packs * P::lanes];
    for (Index j = 0; j < packs * P::lanes; j += P::lanes) {
      for_each_four_columns<P>(
          [&](int i) NADARAYA_INLINE_LAMBDA -> decltype(auto) {
            return run.part(key + j + i, block).integers();
          },
          [&](unsigned four, const P& bytes) NADARAYA_INLINE_LAMBDA {
            // Each pack asks for up to 8 later rows, and the products for the rest.
            if (four < P::lanes)
              prefetch_line<true>(later[j / P::lanes * std::min<Index>(8, P::lanes) + four],
                                  offset);
            P even;
            P odd;
            split_bytes(bytes, even, odd);
            even.store(words[2 * four] + j);
            odd.store(words[2 * four + 1] + j);
          });
    }
    const float* const scales = run.scales + block * Run::run_keys + key;
    by_heights<4, 3, 2, 1>(rows.size(), [&]<int Height>(Index row) NADARAYA_INLINE_LAMBDA {
      const Index stride = columns_ >> 1;
      const float* const queries = words_ + (rows.begin + row) * stride + 16 * block;
      P sums[Height][packs];
      sum_tile(
          sums, 16,
          [&](Index i, Index k) NADARAYA_INLINE_LAMBDA { return queries[i * stride + k]; },
          [&](Index k, P(&to)[packs]) NADARAYA_INLINE_LAMBDA {
            if constexpr (P::lanes == 16) {
              prefetch_line<true>(later[32 + 2 * k], offset);
              prefetch_line<true>(later[33 + 2 * k], offset);
            }
            NADARAYA_UNROLL
            for (int j = 0; j < packs; ++j) to[j] = P::load(words[k] + j * P::lanes);
          },
          AddDots<16, IsFused>{});
      const auto add = [&](const auto& before) NADARAYA_INLINE_LAMBDA {
        NADARAYA_UNROLL
        for (int n = 0; n < Height * packs; ++n) {
          float* const to = totals[row + n / packs] + key + n % packs * P::lanes;
          fma(sums_as_float(sums[n / packs][n % packs]), P::load(scales + n % packs * P::lanes),
              before(to))
              .store(to);
        }
      };
      if (block == 0) return add([](const float*) NADARAYA_INLINE_LAMBDA { return P(0); });
      add([](const float* from) NADARAYA_INLINE_LAMBDA { return P::load(from); });
    });
  }

  /// Multiplies by the queries' steps, and adds what the offsets and the centres give.
  template <class P>
  NADARAYA_INLINE void finish(const Run& run, const Totals& totals, const Scores<float>& scores,
                              Index first_row) const {
    for (Index row = 0; row < scores.rows; ++row) {
      for (Index key = 0; key < scores.columns; key += P::lanes) {
        P score = P::load(totals[row] + key) * query_steps_[first_row + row];
        for (Index block = 0; Run::has_offsets && block < run.blocks; ++block)
          score = fma(P(block_sums_[(first_row + row) * run.blocks + block]),
                      P::load(run.offsets + block * Run::run_keys + key), score);
        score.store(scores.row(row) + key);
      }
    }
    run.template for_each_centre<P>([&](const float* centre,
                                        const auto& uses) NADARAYA_INLINE_LAMBDA {
      for (Index row = 0; row < scores.rows; ++row) {
        P sum(0);
        for (Index c = 0; c < columns_; c += P::lanes)
          sum = fma(P::load(queries_ + (first_row + row) * columns_ + c), P::load(centre + c), sum);
        sum = fold(sum, Plus{});
        float* const own = scores.row(row);
        for (Index key = 0; key < scores.columns; key += P::lanes)
          select(uses(key), P::load(own + key) + sum, P::load(own + key)).store(own + key);
      }
    });
  }

  Index width_;
  Index columns_;  // in whole blocks
  float most_error_;
  float* queries_;  // turned as the keys are
  float* words_;    // of each four columns, 0 and 2 and then 1 and 3
  float* block_sums_;
  float* query_steps_;
  float* key_sizes_;
  float* scales_;  // and the offsets, of a run
  Rows<float> given_;
  bool has_queries_ = false;
};

}  // namespace nadaraya::detail

#endif
