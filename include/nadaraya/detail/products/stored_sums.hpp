// Weights times values on the integers of a quantised format, which are multiplied where they lie.
// With v = centre + scale * n + offset in each block of a value,
//
//   sum_j w_j v_j = sum_j w_j (centre_j + offset_j) + step_u sum_j U_j n_j
//
// U_j is w_j scale_j, rounded to 16 bits; see rounded_weights.hpp. Where a format turns its rows,
// the sums are turned back.
#pragma once

#include "nadaraya/detail/products/rounded_weights.hpp"
#include "nadaraya/detail/products/stored_run.hpp"

#ifdef NADARAYA_INTEGER_DOTS

namespace nadaraya::detail {

/// A worker's weights times values of the format F.
template <class F>
class StoredSums {
 public:
  StoredSums(Index width, Arena& memory)
      : columns_(round_up(width, 32)),
        sums_(memory.take<float>(strip_rows * columns_)),
        scales_(memory.take<float>(2 * columns_ / 32 * Run::run_keys)) {}

  /// The weights have no sign, and are padded with zeros to a whole pack.
  void multiply(const Product<float>& p, const StreamedRows& values) const {
    with_word_dots([=, &values, self = *this]<class P, bool IsFused>() NADARAYA_INLINE_LAMBDA {
      const Rows<float> sums{self.sums_, self.columns_, p.out.rows, self.columns_};
      for (Index i = 0; i < sums.rows * sums.stride; i += P::lanes) P(0).store(sums.data + i);
      Run run(self.scales_, self.columns_);
      Rounded rounded;
      for (Index first = 0; first < p.depth; first += Run::run_keys) {
        run.template open<P>(values, first, p.depth);
        const Rows<const float> weights{p.a.data + first, p.a.row_stride, sums.rows,
                                        round_up(run.count, P::lanes)};
        add_centres_and_offsets<P>(run, weights, sums);
        by_heights<4, 3, 2, 1>(sums.rows, [&]<int Height>(Index row) NADARAYA_INLINE_LAMBDA {
          for (Index block = 0; block < run.blocks; ++block) {
            if (block % 4 == 0)
              round<P, Height>(run, block, {weights.row(row), weights.stride}, rounded);
            const Rows<float> part{sums.row(row) + 32 * block, sums.stride};
            add_block<P, IsFused, Height>(run, block, rounded, part);
          }
        });
      }
      for (Index row = 0; row < sums.rows; ++row) {
        if constexpr (requires { F::template turn<P>(sums.data, 0); })
          F::template turn<P>(sums.row(row), sums.columns);
        const P rescale = p.rescale.factors[row * p.rescale.step];
        for (Index c = 0; c < p.out.columns; c += P::lanes)
          fma(rescale, P::load(p.out.row(row) + c), P::load(sums.row(row) + c))
              .store(p.out.row(row) + c);
      }
    });
  }

 private:
  using Run = StoredRun<F>;
  // A cache's scales are never negative, but those of ggml may be.
  using Rounded = RoundedWeights<16, 16, Run::run_keys, !F::is_centred>;

  template <class P>
  NADARAYA_INLINE static void add_centres_and_offsets(const Run& run,
                                                      const Rows<const float>& weights,
                                                      const Rows<float>& sums) {
    const auto weigh = [&](const auto& term, const auto& use) NADARAYA_INLINE_LAMBDA {
      alignas(64) float totals[strip_rows] = {};
      add_over_rows<P, float>(sums.rows, weights.columns, nullptr, totals, 1,
                              [&](Index row, Index key) NADARAYA_INLINE_LAMBDA {
                                return term(P::load(weights.row(row) + key), key);
                              });
      for (Index row = 0; row < sums.rows; ++row) use(P(totals[row]), sums.row(row));
    };
    run.template for_each_centre<P>(
        [&](const float* centre, const auto& uses) NADARAYA_INLINE_LAMBDA {
          weigh([&](const P& w, Index key)
                    NADARAYA_INLINE_LAMBDA { return select(uses(key), w, P(0)); },
                [&](const P& total, float* to) NADARAYA_INLINE_LAMBDA {
                  for (Index c = 0; c < sums.columns; c += P::lanes)
                    fma(total, P::load(centre + c), P::load(to + c)).store(to + c);
                });
        });
    for (Index block = 0; Run::has_offsets && !Run::has_zero && block < run.blocks; ++block) {
      const float* const offsets = run.offsets + block * Run::run_keys;
      weigh([&](const P& w, Index key)
                NADARAYA_INLINE_LAMBDA { return w * P::load(offsets + key); },
            [&](const P& total, float* to) NADARAYA_INLINE_LAMBDA {
              for (Index c = 32 * block; c < 32 * block + 32; c += P::lanes)
                (P::load(to + c) + total).store(to + c);
            });
    }
  }

  /// Rounds the weights of a few rows for up to four blocks, as rows of their own.
  template <class P, int Height>
  NADARAYA_INLINE static void round(const Run& run, Index first, const Rows<const float>& weights,
                                    Rounded& rounded) {
    constexpr Span keys{0, Run::run_keys};
    const Index blocks = std::min<Index>(4, run.blocks - first);
    alignas(64) float scaled[4 * Height][keys.end];
    for (Index key = 0; key < keys.end; key += P::lanes) {
      P own[Height];
      NADARAYA_UNROLL
      for (int i = 0; i < Height; ++i)
        own[i] = key < run.count ? P::load(weights.row(i) + key) : P(0);
      for (Index block = 0; block < blocks; ++block) {
        const P scales = P::load(run.scales + (first + block) * keys.end + key);
        NADARAYA_UNROLL
        for (int i = 0; i < Height; ++i) (own[i] * scales).store(scaled[block * Height + i] + key);
      }
    }
    rounded.template round<P>(blocks * Height, keys, keys, 0,
                              [&](Index row, Index key)
                                  NADARAYA_INLINE_LAMBDA { return P::load(scaled[row] + key); });
  }

  /// Adds step_u sum_j U_j n_j to one block of a few rows.
  template <class P, bool IsFused, int Height>
  NADARAYA_INLINE static void add_block(const Run& run, Index block, const Rounded& rounded,
                                        const Rows<float>& out) {
    const Index first = block % 4 * Height;
    const float* const words = rounded.words + first * Rounded::stride;
    const std::byte* const* const later = run.later;
    const Index pairs = round_up(run.count, 2 * P::lanes) / 2;
    for (Index column = 0; column < 32; column += 2 * P::lanes) {
      const Index offset = run.offset_of(block);
      const auto left = [&](Index i, Index k)
                            NADARAYA_INLINE_LAMBDA { return words[i * Rounded::stride + k]; };
      const auto right = [&](Index k, P(&to)[2]) NADARAYA_INLINE_LAMBDA {
        const Index key = k + (k & -P::lanes);
        NADARAYA_UNROLL
        for (int j = 0; j < 2; ++j) {
          prefetch_line<true>(later[2 * k + j], offset);
          to[j] = words_of<P>(run.part(key + j * P::lanes, block).integers(), column);
        }
        interleave(to[0], to[1]);
      };
      P sums[Height][2];
      sum_tile(sums, pairs, left, right, AddDots<16, IsFused>{});
      NADARAYA_UNROLL
      for (int i = 0; i < Height; ++i) {
        in_order(sums[i], LaneList<P>{});
        NADARAYA_UNROLL
        for (int j = 0; j < 2; ++j) {
          P sum = sums_as_float(sums[i][j]);
          if constexpr (Run::has_zero) sum -= F::zero * rounded.sums[first + i];
          float* const to = out.row(i) + column + j * P::lanes;
          fma(sum, P(rounded.steps[first + i]), P::load(to)).store(to);
        }
      }
    }
  }

  /// Undoes what `interleave` does to the order of the columns.
  template <class P, int... Lane>
  NADARAYA_INLINE static void in_order(P (&x)[2], std::integer_sequence<int, Lane...> /*lanes*/) {
    constexpr int lanes = sizeof...(Lane);
    constexpr auto place = [](int c) { return c / 8 * 4 + c % 4 + c / 4 % 2 * lanes; };
    const P front = pick<place(Lane)...>(x[0], x[1]);
    x[1] = pick<place(lanes + Lane)...>(x[0], x[1]);
    x[0] = front;
  }

  Index columns_;  // in whole blocks
  float* sums_;
  float* scales_;  // and the offsets, of a run
};

}  // namespace nadaraya::detail

#endif
