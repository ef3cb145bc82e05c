// The two products of a tile on integers, for `ProductBits`. The sums between tiles, and the
// softmax, stay in float.
//
//   score = step_q step_k (Q . K)       Q and K have 16 bits, and a step for each row
//   v_j = step_j V_j                    V has 16 bits or 8; see integer_weights.hpp
//
// One large channel makes a row's step too coarse for the others. Subtracting a centre would make a
// result depend on hidden keys. So two things stay in float: a pair whose score would be too far
// off, and a value most of whose numbers would keep too few bits. Each is judged by itself, so no
// other key changes its bits.
#pragma once

#include "nadaraya/detail/products/integer_weights.hpp"

#ifdef NADARAYA_INTEGER_DOTS

namespace nadaraya::detail {

/// A worker's integers. `ValueBits` are those of the weights and the values.
template <int ValueBits>
class IntegerTile {
 public:
  IntegerTile(const Shape& shape, Index rows, Index keys, Index slot_count, Arena& memory)
      : width_(shape.query_dim),
        value_dim_(shape.value_dim),
        words_(round_up(width_, 2 * active_lanes<float>()) / 2),
        queries_{memory.take<float>(rows * words_), words_},
        query_steps_(memory.take<float>(rows + line<float>)),
        capacity_(round_up(keys, run_keys)),
        slot_size_(2 * capacity_ + Packed<float>::size_of_tall(words_, capacity_) +
                   Packed<float>::size_of_tall(capacity_ / per_word, value_dim_)),
        slots_(memory.take<float>(slot_count * slot_size_)),
        notes_(memory.take<Notes>(slot_count)),
        reciprocals_(memory.take<float>(std::max(rows, keys) + run_keys)) {}

  void start_block(const Rows<float>& queries) {
    float_queries_ = queries;
    has_queries_ = false;
  }

  /// See `IntegerWays`.
  bool dot(KeyTile<float>& tile, Product<float> exact, Span keys) {
    const Index row = (exact.a.data - float_queries_.data) / float_queries_.stride;
    if (!std::exchange(has_queries_, true)) round_queries();
    open(tile.slot());
    if (tile.take_change(/*of_values=*/false)) round_keys(tile);
    const PairSteps steps{query_steps_ + row, key_steps_ + keys.begin, open_->most_key_step,
                          most_step};
    if (*std::min_element(steps.rows, steps.rows + exact.out.rows) * open_->least_key_step >
        most_step)
      return false;
    exact.out.columns = round_up(keys.size(), active_lanes<float>());
    multiply_integers<16>({{.out = exact.out, .a = {queries_.row(row), words_}, .depth = words_},
                           steps.rows,
                           steps.keys},
                          keys_.from(0, keys.begin));
    mend(exact, steps,
         [&](const Product<float>& p) { multiply(p, tile.key_columns().from(0, keys.begin)); });
    return true;
  }

  void add_values(KeyTile<float>& tile, Product<float> product, Span keys) {
    open(tile.slot());
    if (tile.take_change(/*of_values=*/true)) round_values(tile);
    product.out.columns = round_up(value_dim_, active_lanes<float>());
    const std::uint8_t* const all = open_->coarse.data();
    const std::uint8_t* const coarse = std::lower_bound(all, all + open_->coarse_count, keys.begin);
    product.depth = std::lower_bound(coarse, all + open_->coarse_count, keys.end) - coarse;
    if (product.depth == keys.size()) {
      transform(product.out,
                [by = product.rescale](const auto& sum, Index row, Index)
                    NADARAYA_INLINE_LAMBDA { return sum * by.factors[row * by.step]; });
    } else {
      Weights weights;
      const Index group = per_word * active_lanes<float>();
      for (Index first = keys.begin & -group; first < keys.end; first += run_keys) {
        const Span run{first, std::min(first + run_keys, round_up(keys.end, group))};
        weights.multiply(product, keys, run, value_steps_, values_.from(first / per_word, 0));
        product.rescale = adding<float>;
      }
    }
    if (product.depth > 0)
      add_listed_rows(product, tile.plain_rows(/*of_values=*/true), coarse, keys.begin);
  }

 private:
  using Weights = IntegerWeights<ValueBits>;

  static constexpr Index per_word = Weights::per_word;
  static constexpr Index run_keys = Weights::run_keys;
  // The greatest length of a query or a key, in its own steps. By the Cauchy-Schwarz inequality, no
  // sum of 32 bits then overflows.
  static constexpr float most_length = 46300;
  // A score's RMS error is then at most step_q step_k 46300 / sqrt(6): here 0.0045 or 0.0015.
  static constexpr float most_step = ValueBits == 8 ? 2.4e-7F : 8e-8F;
  // A value is coarse if its largest number is over this many times its median.
  static constexpr float most_spread = ValueBits == 8 ? 8 : 32;

  /// What a slot knows besides its integers.
  struct Notes {
    float least_key_step;
    float most_key_step;
    Index coarse_count;
    std::array<std::uint8_t, most_tile_keys<float>> coarse;  // the values, in rising order
  };

  void open(Index slot) {
    open_ = notes_ + slot;
    key_steps_ = slots_ + slot * slot_size_;
    value_steps_ = key_steps_ + capacity_;
    keys_ = Packed<float>::tall(value_steps_ + capacity_, words_);
    values_ = Packed<float>::tall(keys_.data + Packed<float>::size_of_tall(words_, capacity_),
                                  capacity_ / per_word);
  }

  /// Finds the steps of some queries or keys. Returns a function `(row, word)` that gives a pack of
  /// a row's integers.
  template <class P>
  NADARAYA_INLINE auto words_of(const Rows<float>& rows, float* steps) const {
    const Index columns = round_up(width_, P::lanes);
    measure_rows<P>(
        rows.rows, {0, columns}, steps, reciprocals_,
        [&](Index row, Index c) NADARAYA_INLINE_LAMBDA { return abs(P::load(rows.row(row) + c)); },
        [](const P& sum, const P& x, Index) NADARAYA_INLINE_LAMBDA { return fma(x, x, sum); });
    for (Index row = 0; row < rows.rows; row += P::lanes) {
      const P largest = larger_bits(P::load(steps + row), P(least_scale));
      // The squared length over the largest square, or a bound where squares leave the range.
      const P squares = select(largest > 0x1p-40F && largest < 0x1p40F,
                               P::load(reciprocals_ + row) / (largest * largest), P(width_));
      const P most = floor(smaller(most_length / sqrt(squares), P(32767)));
      const auto endless = plus_infinity<float>();
      select(largest < endless, largest / most, P(endless)).store(steps + row);
      (most / largest).store(reciprocals_ + row);
    }
    return [=, factors = reciprocals_](Index row, Index word) NADARAYA_INLINE_LAMBDA {
      return to_words<P, 16, true>(
          [&](int i) NADARAYA_INLINE_LAMBDA {
            const Index c = 2 * word + i * P::lanes;
            return i == 0 || c < columns ? P::load(rows.row(row) + c) : P(0);
          },
          [&](int) NADARAYA_INLINE_LAMBDA { return factors[row]; });
    };
  }

  void round_queries() const {
    with_dots([self = *this]<class P>() NADARAYA_INLINE_LAMBDA {
      const auto words = self.template words_of<P>(self.float_queries_, self.query_steps_);
      for (Index row = 0; row < self.float_queries_.rows; ++row) {
        for (Index word = 0; word < self.words_; word += P::lanes)
          words(row, word).store(self.queries_.row(row) + word);
      }
    });
  }

  void round_keys(KeyTile<float>& tile) const {
    const Packed<float> decoded = tile.plain_rows(/*of_values=*/false);
    const Rows<float> rows{decoded.data, decoded.row_stride, tile.count()};
    with_dots([rows, self = *this]<class P>() NADARAYA_INLINE_LAMBDA {
      const auto words = self.template words_of<P>(rows, self.key_steps_);
      for (Index first = 0; first < rows.rows; first += P::lanes) {
        for (Index word = 0; word < self.words_; word += P::lanes) {
          P square[static_cast<std::size_t>(P::lanes)];
          NADARAYA_UNROLL
          for (int i = 0; i < P::lanes; ++i)
            square[i] = words(std::min(first + i, rows.rows - 1), word);
          transpose(square);
          NADARAYA_UNROLL
          for (int i = 0; i < P::lanes; ++i) square[i].store(self.keys_.address(word + i, first));
        }
      }
    });
    const auto [least, most] = std::minmax_element(key_steps_, key_steps_ + rows.rows);
    open_->least_key_step = *least;
    open_->most_key_step = *most;
  }

  /// Gives a coarse value the step 0, and lists it.
  template <class P>
  NADARAYA_INLINE void find_value_steps(const Packed<float>& rows, Index count) const {
    const Span columns{0, round_up(value_dim_, P::lanes)};
    const auto size = [&](Index key, Index c)
                          NADARAYA_INLINE_LAMBDA { return abs(rows.load<P>(key, c)); };
    float* const large_counts = reciprocals_;
    measure_rows<P>(count, columns, value_steps_, large_counts, size,
                    [](const P& sum, const P&, Index) NADARAYA_INLINE_LAMBDA { return sum; });
    add_over_rows<P, float>(count, columns.end, nullptr, large_counts, 1,
                            [&](Index key, Index c) NADARAYA_INLINE_LAMBDA {
                              return select(size(key, c) >= value_steps_[key] * (1 / most_spread),
                                            P(1), P(0));
                            });
    for (Index key = 0; key < count; key += P::lanes) {
      const P largest = P::load(value_steps_ + key);
      // Far from 1, a step times a weight could leave the normal numbers.
      const auto is_fine = 2 * P::load(large_counts + key) >= value_dim_ && largest < 0x1p80F &&
                           (largest > 0x1p-80F || largest == 0);
      const P step = larger(largest, P(least_scale)) / Weights::template most_values<P>(key);
      select(is_fine, step, P(0)).store(value_steps_ + key);
      select(is_fine, 1 / step, P(0)).store(reciprocals_ + key);
    }
    open_->coarse_count = 0;
    for (Index key = 0; key < count; ++key) {
      if (value_steps_[key] == 0)
        open_->coarse.begin()[open_->coarse_count++] = static_cast<std::uint8_t>(key);
    }
  }

  void round_values(KeyTile<float>& tile) const {
    with_dots([rows = tile.plain_rows(/*of_values=*/true), count = tile.count(),
               self = *this]<class P>() NADARAYA_INLINE_LAMBDA {
      const Index columns = round_up(self.value_dim_, P::lanes);
      self.template find_value_steps<P>(rows, count);
      for (Index word = 0; word < round_up(count, per_word * P::lanes) / per_word; ++word) {
        // Past the last key the weights are 0, and that key is read again.
        Index keys[per_word];
        NADARAYA_UNROLL
        for (int i = 0; i < per_word; ++i)
          keys[i] =
              std::min((word & -P::lanes) * per_word + i * P::lanes + word % P::lanes, count - 1);
        for (Index c = 0; c < columns; c += P::lanes) {
          to_words<P, ValueBits, true, dot_offset<typename P::Target>>(
              [&](int i) NADARAYA_INLINE_LAMBDA { return rows.template load<P>(keys[i], c); },
              [&](int i) NADARAYA_INLINE_LAMBDA { return self.reciprocals_[keys[i]]; })
              .store(self.values_.address(word, c));
        }
      }
    });
  }

  Index width_;
  Index value_dim_;
  Index words_;  // of a query or a key
  Rows<float> queries_;
  float* query_steps_;
  Index capacity_;
  Index slot_size_;
  float* slots_;
  Notes* notes_;
  float* reciprocals_;  // of the steps that were found last
  // These five are of the open slot.
  Notes* open_ = nullptr;
  Packed<float> keys_;    // words x keys
  Packed<float> values_;  // words x value width
  float* key_steps_ = nullptr;
  float* value_steps_ = nullptr;
  Rows<float> float_queries_;
  bool has_queries_ = false;
};

}  // namespace nadaraya::detail

#endif
