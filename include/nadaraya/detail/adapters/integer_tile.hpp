// The two products of a tile on integers, for `ProductBits`. The sums between tiles, and the
// softmax, stay in float.
//
//   score = step_q step_k (Q . K)       Q and K have 16 bits, and a step for each row
//   sum_j w_j v_j = step_u sum_j U_j V_j     v_j = step_j V_j, and w_j step_j = step_u U_j
//
// A hidden key has a weight of 0, and so no part in step_u. U and V have 16 bits or 8. Queries and
// keys keep 16 even then: in 8, the large channels of real keys would cost up to 3.5% of the
// output, and centring them would let hidden keys in.
#pragma once

#include "nadaraya/detail/adapters/stored_integers.hpp"

#ifdef NADARAYA_INTEGER_DOTS

namespace nadaraya::detail {

/// A worker's integers. `ValueBits` are those of the weights and the values.
template <int ValueBits>
class IntegerTile {
 public:
  IntegerTile(const Shape& shape, Index rows, Index keys, Index slot_count, Arena& memory)
      : stored_(shape, memory),
        width_(shape.query_dim),
        value_dim_(shape.value_dim),
        words_(round_up(width_, 2 * active_lanes<float>()) / 2),
        // No sum of 32 bits can overflow.
        most_(std::floor(std::sqrt(0x1p31F / static_cast<float>(width_ + 1)))),
        queries_{memory.take<float>(rows * words_), words_},
        query_steps_(memory.take<float>(rows + line<float>)),
        capacity_(round_up(keys, run_keys)),
        slot_size_(2 * capacity_ + Packed<float>::size_of_tall(words_, capacity_) +
                   Packed<float>::size_of_tall(capacity_ / per_word, value_dim_)),
        slots_(memory.take<float>(slot_count * slot_size_)),
        weights_(memory.take<float>(strip_rows * weight_stride)),
        weight_steps_(memory.take<float>(strip_rows + line<float>)),
        reciprocals_(memory.take<float>(std::max(rows, keys) + run_keys)) {}

  /// Whether rounding pays for the block, on a tile and in a product of this width.
  [[nodiscard]] bool pays(const KeyTile<float>& tile, Index width) const {
    return float_queries_.rows >= 2 * strip_rows && tile.keys().size() >= 64 && width >= 32;
  }

  void start_block(const Rows<float>& queries) {
    float_queries_ = queries;
    has_queries_ = false;
  }

  bool dot(KeyTile<float>& tile, Scores<float> scores, const float* queries, Span keys,
           bool& is_new) {
    const Index row = (queries - float_queries_.data) / float_queries_.stride;
    const auto in_place = [&]<int Bits>(std::integral_constant<int, Bits> /*stored*/) {
      if (!std::exchange(has_queries_, true)) stored_.round_queries<Bits>(float_queries_);
      stored_.dot<Bits>(scores, row, tile.stored().keys.rows.from_row(keys.begin), keys.size());
    };
    if (on_stored_integers(tile, tile.stored().keys, in_place)) return true;
    if (!pays(tile, width_) || width_ > 2048 || !fast_.of_16_bits) return false;
    if (!std::exchange(has_queries_, true)) round_queries();
    open(tile.slot());
    if (std::exchange(is_new, false)) round_keys(tile);
    scores.columns = round_up(keys.size(), active_lanes<float>());
    multiply_integers<16>({{.out = scores, .a = {queries_.row(row), words_}, .depth = words_},
                           query_steps_ + row,
                           key_steps_ + keys.begin},
                          keys_.from(0, keys.begin));
    return true;
  }

  bool add_values(KeyTile<float>& tile, Product<float> product, Span keys, bool& is_new) {
    const auto in_place = [&]<int Bits>(std::integral_constant<int, Bits> /*stored*/) {
      stored_.multiply<Bits>(product, tile.stored().values.rows.from_row(keys.begin));
    };
    if (on_stored_integers(tile, tile.stored().values, in_place)) return true;
    if (!pays(tile, value_dim_)) return false;
    open(tile.slot());
    if (std::exchange(is_new, false)) round_values(tile);
    const Index group = per_word * active_lanes<float>();
    for (Index first = keys.begin & -group; first < keys.end; first += run_keys) {
      const Span run{first, std::min(first + run_keys, round_up(keys.end, group))};
      round_weights(product.a, product.out.rows, keys, run);
      multiply_integers<ValueBits>({{.out = {product.out.data, product.out.stride, product.out.rows,
                                             round_up(value_dim_, active_lanes<float>())},
                                     .a = {weights_, weight_stride},
                                     .depth = run.size() / per_word,
                                     .rescale = std::exchange(product.rescale, adding<float>)},
                                    weight_steps_},
                                   values_.from(first / per_word, 0));
    }
    return true;
  }

 private:
  static constexpr Index per_word = 32 / ValueBits;
  // The weights of so many keys share a step. In 8 bits, twice as many would have half as much
  // error again, and in 16 their sum could overflow.
  static constexpr Index run_keys = 128;
  static constexpr float most_weight = ValueBits == 8 ? 255 : 8191;
  static constexpr float most_value = ValueBits == 8 ? 127 : 2047;
  static constexpr Index weight_stride = run_keys / per_word + line<float>;

  /// Calls `body` with the bits of rows that are stored as integers, if few rows read them.
  template <class Body>
  bool on_stored_integers([[maybe_unused]] const KeyTile<float>& tile,
                          [[maybe_unused]] const StoredKeys<float>::Part& part,
                          [[maybe_unused]] const Body& body) const {
    if constexpr (ValueBits == 8) {
      const Index bits = part.decoder->integer_bits;
      if (bits == 0 || !fast_.of_stored_bytes || float_queries_.rows >= stored_.most_rows ||
          tile.keys().size() < 128 || tile.has_narrow_values())
        return false;
      bits == 8 ? body(std::integral_constant<int, 8>()) : body(std::integral_constant<int, 4>());
    }
    return ValueBits == 8;
  }

  void open(Index slot) {
    key_steps_ = slots_ + slot * slot_size_;
    value_steps_ = key_steps_ + capacity_;
    keys_ = Packed<float>::tall(value_steps_ + capacity_, words_);
    values_ = Packed<float>::tall(keys_.data + Packed<float>::size_of_tall(words_, capacity_),
                                  capacity_ / per_word);
  }

  /// Finds the steps of some queries or keys, and returns what gives a pack of a row's words.
  template <class P>
  NADARAYA_INLINE auto words_of(const Rows<float>& rows, float* steps) const {
    const Index columns = round_up(width_, P::lanes);
    largest_in_rows<P>(rows.rows, {0, columns}, steps,
                       [&](Index row, Index c)
                           NADARAYA_INLINE_LAMBDA { return abs(P::load(rows.row(row) + c)); });
    find_steps<P>(rows.rows, most_, steps, reciprocals_);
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
    with_dots<16>([self = *this]<class P>() NADARAYA_INLINE_LAMBDA {
      const auto words = self.template words_of<P>(self.float_queries_, self.query_steps_);
      for (Index row = 0; row < self.float_queries_.rows; ++row) {
        for (Index word = 0; word < self.words_; word += P::lanes)
          words(row, word).store(self.queries_.row(row) + word);
      }
    });
  }

  void round_keys(KeyTile<float>& tile) const {
    const Packed<float> decoded = tile.key_rows();
    const Rows<float> rows{decoded.data, decoded.row_stride, tile.count()};
    with_dots<16>([rows, self = *this]<class P>() NADARAYA_INLINE_LAMBDA {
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
  }

  void round_values(KeyTile<float>& tile) const {
    with_dots<ValueBits>([rows = tile.values(), count = tile.count(),
                          self = *this]<class P>() NADARAYA_INLINE_LAMBDA {
      const Index columns = round_up(self.value_dim_, P::lanes);
      largest_in_rows<P>(count, {0, columns}, self.value_steps_,
                         [&](Index key, Index c)
                             NADARAYA_INLINE_LAMBDA { return abs(rows.template load<P>(key, c)); });
      find_steps<P>(count, most_value, self.value_steps_, self.reciprocals_);
      for (Index word = 0; word < round_up(count, per_word * P::lanes) / per_word; ++word) {
        // Past the last key, whose weights are 0 there, that key is read again.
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

  /// `weights` are those of `keys`. The rest of the run gets 0.
  void round_weights(LeftFactor<float> weights, Index rows, Span keys, Span run) const {
    with_dots<ValueBits>([=, self = *this]<class P>() NADARAYA_INLINE_LAMBDA {
      const Span own = intersect({keys.begin, round_up(keys.end, P::lanes)}, run);
      // The step of a key that is not among them could be NaN.
      alignas(64) float steps[run_keys];
      for (Index key = own.begin; key < own.end; key += P::lanes)
        select(P::iota() < keys.end - key, P::load(self.value_steps_ + key), P(0))
            .store(steps + (key - run.begin));
      const auto weight = [&](Index row, Index key) NADARAYA_INLINE_LAMBDA {
        return P::load(weights.data + row * weights.row_stride + (key - keys.begin)) *
               P::load(steps + (key - run.begin));
      };
      largest_in_rows<P>(rows, own, self.weight_steps_,
                         [&](Index row, Index key) NADARAYA_INLINE_LAMBDA {
                           return ValueBits == 8 ? weight(row, key) : abs(weight(row, key));
                         });
      find_steps<P>(rows, most_weight, self.weight_steps_, self.reciprocals_);
      for (Index first = run.begin; first < run.end; first += per_word * P::lanes) {
        const auto round = [&](const auto& is_own) NADARAYA_INLINE_LAMBDA {
          for (Index row = 0; row < rows; ++row) {
            to_words<P, ValueBits, ValueBits == 16>(
                [&](int i) NADARAYA_INLINE_LAMBDA {
                  return is_own(first + i * P::lanes) ? weight(row, first + i * P::lanes) : P(0);
                },
                [&](int) NADARAYA_INLINE_LAMBDA { return self.reciprocals_[row]; })
                .store(self.weights_ + row * weight_stride + (first - run.begin) / per_word);
          }
        };
        if (own.begin <= first && first + per_word * P::lanes <= own.end) {
          round([](Index) { return true; });
        } else {
          round([&](Index key) { return own.contains(key); });
        }
      }
    });
  }

  IntegerDots fast_ = fast_integer_dots();
  StoredIntegers<float> stored_;
  Index width_;
  Index value_dim_;
  Index words_;  // of a query or a key
  float most_;   // the integer that the largest number of a query or a key becomes
  Rows<float> queries_;
  float* query_steps_;
  Index capacity_;
  Index slot_size_;
  float* slots_;
  float* weights_;
  float* weight_steps_;
  float* reciprocals_;  // of the steps that were found last
  // These four lie in the open slot.
  Packed<float> keys_;    // words x keys
  Packed<float> values_;  // words x value width
  float* key_steps_ = nullptr;
  float* value_steps_ = nullptr;
  Rows<float> float_queries_;
  bool has_queries_ = false;
};

template <int ValueBits, class Own = IntegerTile<ValueBits>>
inline constexpr OtherProducts<float> integer_products{
    [](const Shape& shape, Index rows, Index keys, Index slot_count, Arena& memory) -> void* {
      Own* const place = memory.take<Own>(1);
      const Own own(shape, rows, keys, slot_count, memory);
      return place != nullptr ? std::construct_at(place, own) : nullptr;
    },
    [](void* self, const Rows<float>& queries) { static_cast<Own*>(self)->start_block(queries); },
    [](void* self, KeyTile<float>& tile, Scores<float> scores, const float* queries, Span keys,
       bool& is_new) { return static_cast<Own*>(self)->dot(tile, scores, queries, keys, is_new); },
    [](void* self, KeyTile<float>& tile, const Product<float>& product, Span keys, bool& is_new) {
      return static_cast<Own*>(self)->add_values(tile, product, keys, is_new);
    }};

}  // namespace nadaraya::detail

#endif
