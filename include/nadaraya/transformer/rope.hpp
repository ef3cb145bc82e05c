// Rotary position embeddings: pair i of a head's columns turns by the angle position * f_i.
#pragma once

#include "nadaraya/core/any_view.hpp"
#include "nadaraya/core/float_mode.hpp"
#include "nadaraya/core/integer_table.hpp"
#include "nadaraya/core/list.hpp"
#include "nadaraya/transformer/detail/rotation.hpp"
#include "nadaraya/transformer/rope_scaling.hpp"

namespace nadaraya {

/// Pair i is the columns (i, i + rotary_dim / 2), as in Llama, or (2i, 2i + 1), as in GPT-J.
enum class Pairing { halves, interleaved };

namespace detail {

template <class X>
concept Rotatable = Writable<X> && Real<ScalarOf<X>>;

/// Rotates in runs along the axis that is contiguous. `fill(angles, batch, tokens, pairs)` gives
/// the angles of a run, in which one of the two spans has a single element.
template <class S, class Fill>
void rotate_view(const Heads<S>& x, Index pairs, Pairing pairing, const Fill& fill) {
  if (x.empty()) return;
  Angles<SumType<S>> angles;
  const bool along_tokens = x.strides().dim != 1 && x.strides().tokens == 1;
  const Index token_run = along_tokens ? angles.most : 1;
  const Index pair_run = along_tokens ? 1 : angles.most;
  const Index spacing = pairing == Pairing::halves ? 1 : 2;
  const Index gap = (pairing == Pairing::halves ? pairs : 1) * x.strides().dim;
  for (Index pair = 0; pair < pairs; pair += pair_run) {
    const Span run_pairs{pair, std::min(pairs, pair + pair_run)};
    for (Index batch = 0; batch < x.shape().batch; ++batch) {
      for (Index token = 0; token < x.shape().tokens; token += token_run) {
        const Span tokens{token, std::min(x.shape().tokens, token + token_run)};
        fill(angles, batch, tokens, run_pairs);
        for (Index head = 0; head < x.shape().heads; ++head) {
          rotate_run(&x(batch, head, token, pair * spacing),
                     along_tokens ? 1 : spacing * x.strides().dim, gap, angles,
                     tokens.size() * run_pairs.size());
        }
      }
    }
  }
}

}  // namespace detail

/// Rotates the first 2 * cosines.cols() columns of each head in place, by the caller's own tables.
/// They have a column for each pair, and a row for each token or for each of the batch * tokens. To
/// undo it, negate the sines. Throws if the shapes do not fit, and for a matrix that is wide enough
/// to be several heads: pass `heads(x, count)` then.
template <detail::Rotatable X, detail::Dense Cosines, detail::Dense Sines>
void rotate_pairs(X&& x, const Cosines& cosines, const Sines& sines,
                  Pairing pairing = Pairing::halves) {
  const auto view = detail::view_of(x);
  const Axes& size = view.shape();
  const Index rows = cosines.rows();
  detail::require(
      sines.rows() == rows && sines.cols() == cosines.cols() && 2 * cosines.cols() <= size.dim &&
          (rows == size.tokens || rows == size.batch * size.tokens),
      "rotate_pairs", "both tables need ", size.tokens, " or ", size.batch * size.tokens,
      " rows (tokens, or batch * tokens) and the same columns, at most ", size.dim / 2,
      ", but are ", rows, " x ", cosines.cols(), " and ", sines.rows(), " x ", sines.cols());
  detail::require(!detail::Dense<X> || cosines.cols() == 0 || size.dim < 4 * cosines.cols(),
                  "rotate_pairs", "the tables turn ", 2 * cosines.cols(),
                  " columns, so a matrix of ", size.dim,
                  " is ambiguous: it may be one head or several. Pass heads(x, count)");
  detail::check_distinct_elements("rotate_pairs", view);
  const auto cos = detail::const_view_of(cosines);
  const auto sin = detail::const_view_of(sines);
  detail::require(!detail::may_overlap(view, cos) && !detail::may_overlap(view, sin),
                  "rotate_pairs", "a table overlaps the data");
  const detail::FlushDenormals flush;
  detail::rotate_view(
      view, cosines.cols(), pairing,
      [&]<class T>(detail::Angles<T>& angles, Index batch, Span tokens, Span pairs) {
        std::size_t i = 0;
        for (Index token = tokens.begin; token < tokens.end; ++token) {
          const Index row = rows == size.tokens ? token : batch * size.tokens + token;
          for (Index pair = pairs.begin; pair < pairs.end; ++pair, ++i) {
            angles.cosines[i] = detail::convert<T>(cos(0, 0, row, pair));
            angles.sines[i] = detail::convert<T>(sin(0, 0, row, pair));
          }
        }
      });
}

/// Pair i has the frequency f_i = base^(-2i / rotary_dim), before any scaling.
struct RopeOptions {
  Index head_dim = 0;                 ///< the width of a head
  Index rotary_dim = 0;               ///< the leading columns of a head that turn; 0 means all
  double base = 1e4;                  ///< transformers' `rope_theta`
  Pairing pairing = Pairing::halves;  ///< which two columns turn together
  RopeScaling scaling = {};           ///< for texts beyond the trained length
  /// For multimodal RoPE: how many pairs follow each axis of `RopePositions`, such as time, height
  /// and width. They take the pairs in blocks, as in Qwen2-VL, or else in turns, as in Qwen3-VL.
  std::vector<Index> sections = {};
  bool interleaves_sections = false;  ///< whether they take the pairs in turns
};

/// The positions by which a `Rope` turns: a matrix of integers with a row for each token, or for
/// each of the batch * tokens, and a column for each of the Rope's sections. One column serves for
/// all. It borrows as `heads` does.
class RopePositions {
 public:
  /// Takes the matrix of positions.
  template <detail::IntegerMatrix M>
  explicit RopePositions(M&& positions) : table_(std::forward<M>(positions)) {}

 private:
  friend const detail::IntegerTable& table_of(const RopePositions& own) { return own.table_; }
  detail::IntegerTable table_;
};

namespace detail {

/// The argument for the positions of a `Rope`'s tokens, in any of its forms. It borrows a list or a
/// table, and so lasts for one call.
class TokenPositions {
 public:
  /// The tokens count up from `first`.
  TokenPositions(Index first = 0) : first_(first) {}
  template <class List>
  requires(!std::convertible_to<const List&, Index> &&
           std::convertible_to<const List&, NumberList<Index>>) TokenPositions(const List& list)
      : list_(std::in_place, list) {}
  /// From a list in braces.
  template <std::integral... More>
  TokenPositions(std::integral auto first, std::integral auto second, More... more)
      : list_(std::in_place, first, second, more...) {}
  TokenPositions(const IntegerTable& table) : table_(&table) {}
  TokenPositions(const RopePositions& positions) : table_(&table_of(positions)) {}

  static TokenPositions all_at(Index position) {
    TokenPositions all(position);
    all.step_ = 0;
    return all;
  }

  [[nodiscard]] Index axes() const { return table_ != nullptr ? table_->columns() : 1; }

  [[nodiscard]] Index at(const Axes& size, Index batch, Index token, Index axis) const {
    if (!list_ && table_ == nullptr) return first_ + step_ * token;
    const Index row = rows() == size.tokens ? token : batch * size.tokens + token;
    return list_ ? (*list_)[row] : (*table_)(row, axis);
  }

  /// One more than the largest position. Throws unless they fit the data and the sections.
  [[nodiscard]] Index checked_length(const char* call, const Axes& size, Index sections) const {
    const bool is_listed = list_ || table_ != nullptr;
    const Index count = is_listed ? rows() : 1;
    require(!is_listed || count == size.tokens || count == size.batch * size.tokens, call,
            "there must be ", size.tokens, " or ", size.batch * size.tokens,
            " positions (tokens, or batch * tokens), but there are ", count);
    require(axes() == 1 || (axes() == sections && sections > 0), call,
            "RopePositions needs one column, or one for each of the Rope's ", sections,
            " sections, but has ", axes());
    Index largest = 0;
    for (Index i = 0; i < count * axes(); ++i) {
      const Index position = at({1, 1, count, 1}, 0, i / axes(), i % axes());
      require(-far_position < position && position < far_position, call,
              "a position must lie within 2^60 of zero, but is ", position);
      largest = std::max(largest, is_listed ? position : at(size, 0, size.tokens - 1, 0));
    }
    return largest + 1;
  }

 private:
  [[nodiscard]] Index rows() const { return list_ ? list_->size() : table_->rows(); }

  std::optional<NumberList<Index>> list_;
  const IntegerTable* table_ = nullptr;
  Index first_ = 0;
  Index step_ = 1;
};

}  // namespace detail

/// Works in place on a matrix of tokens x (heads * head_dim), or on a `Heads` view. Positions are
/// that of the first token, a list with one for each token or for each of the batch * tokens, or
/// `RopePositions`. They may be negative. Angles are formed in double. A wrong shape throws.
class Rope {
 public:
  /// Throws unless rotary_dim is even and within the head, the base and the scaling are valid, and
  /// any sections add up to the pairs.
  NADARAYA_LAZY
  explicit Rope(RopeOptions options) : options_(std::move(options)) {
    if (options_.rotary_dim == 0) options_.rotary_dim = options_.head_dim;
    detail::require(0 < options_.rotary_dim && options_.rotary_dim <= options_.head_dim &&
                        options_.rotary_dim % 2 == 0,
                    "Rope", "rotary_dim must be even, and from 2 to head_dim, but they are ",
                    options_.rotary_dim, " and ", options_.head_dim);
    detail::require_positive("Rope", "the base", options_.base);
    detail::require(options_.base > 1 || !std::holds_alternative<YarnScaling>(options_.scaling),
                    "Rope", "YaRN needs a base above 1, but has ", options_.base);
    std::visit(
        [&](const auto& scaling) {
          detail::check_scaling(scaling, pairs());
          attention_factor_ = detail::attention_factor_of(scaling);
          if constexpr (detail::OneOf<std::remove_cvref_t<decltype(scaling)>, DynamicNtkScaling,
                                      LongRopeScaling>)
            fixed_up_to_ = scaling.original_length;
        },
        options_.scaling);
    for (Index pair = 0; pair < pairs(); ++pair) frequencies_.push_back(frequency(pair, 0));
    assign_axes();
  }

  /// The options that it was made with.
  [[nodiscard]] const RopeOptions& options() const { return options_; }

  /// The angle per position of each pair, in a call whose largest position is `length - 1`.
  template <class T = double>
  [[nodiscard]] Eigen::VectorX<T> frequencies(Index length = 0) const {
    return Eigen::VectorX<T>::NullaryExpr(
        pairs(), [&](Index pair) { return static_cast<T>(frequency(pair, length)); });
  }

  /// The factor by which `apply` scales the columns that it turns.
  [[nodiscard]] double attention_factor() const { return attention_factor_; }

  /// (a, b) -> attention_factor (a cos t - b sin t, b cos t + a sin t), with t = position * f_i.
  template <detail::Rotatable X>
  void apply(X&& x, const detail::TokenPositions& positions = 0) const {
    turn("Rope::apply", x, positions, 1, attention_factor_);
  }

  /// The inverse of `apply` with the same positions.
  template <detail::Rotatable X>
  void undo(X&& x, const detail::TokenPositions& positions = 0) const {
    turn("Rope::undo", x, positions, -1, 1 / attention_factor_);
  }

  /// Turns the gradient of `apply`'s result into that of its input.
  template <detail::Rotatable X>
  void backward(X&& gradient, const detail::TokenPositions& positions = 0) const {
    turn("Rope::backward", gradient, positions, -1, attention_factor_);
  }

  /// Moves rows that are already rotated `by` positions on, with no second attention factor.
  /// `length` is as in `frequencies`.
  template <detail::Rotatable X>
  void shift(X&& x, Index by, Index length = 0) const {
    turn("Rope::shift", x, detail::TokenPositions::all_at(by), 1, 1, length);
  }

 private:
  /// For the layers: `apply`, or with a direction of -1 `backward`, by the frequencies of a length.
  template <class T>
  friend void turn_for_length(const Rope& rope, const Heads<T>& x,
                              const detail::TokenPositions& positions, Index length,
                              double direction) {
    rope.turn("Rope::apply", x, positions, direction, rope.attention_factor_, length);
  }

  friend bool has_same_frequencies(const Rope& rope, Index length, Index other) {
    if (length <= rope.fixed_up_to_ || other <= rope.fixed_up_to_)
      return std::max(length, other) <= rope.fixed_up_to_;
    return length == other || std::holds_alternative<LongRopeScaling>(rope.options_.scaling);
  }

  static constexpr Index most_sections = 8;

  NADARAYA_LAZY
  void assign_axes() {
    const std::vector<Index>& sections = options_.sections;
    const Index count = std::ssize(sections);
    detail::require(count <= most_sections, "Rope", "there may be at most ", most_sections,
                    " sections, but there are ", count);
    for (Index axis = 0; const Index size : sections) {
      detail::require(0 <= size && size <= pairs(), "Rope", "a section must have from 0 to ",
                      pairs(), " pairs, but has ", size);
      axes_.insert(axes_.end(), static_cast<std::size_t>(size), axis++);
    }
    detail::require(count == 0 || std::ssize(axes_) == pairs(), "Rope",
                    "the sections must add up to the ", pairs(), " pairs, but have ", axes_.size());
    // An axis that has used up its pairs leaves its turn to the first axis.
    for (Index pair = 0; count > 0 && options_.interleaves_sections && pair < pairs(); ++pair)
      axes_.begin()[pair] = pair / count < sections.begin()[pair % count] ? pair % count : 0;
  }

  [[nodiscard]] Index pairs() const { return options_.rotary_dim / 2; }

  NADARAYA_LAZY
  [[nodiscard]] double frequency(Index pair, Index length) const {
    return std::visit(
        [&](const auto& scaling) {
          return detail::scaled_frequency(scaling, {pair, pairs(), options_.base, length});
        },
        options_.scaling);
  }

  /// Turns by `direction` times the angles, and multiplies by `factor`. The frequencies are those
  /// for `length`, which by default follows from the positions.
  template <class X>
  void turn(const char* call, X& x, const detail::TokenPositions& positions, double direction,
            double factor, std::optional<Index> length = {}) const {
    const auto view = detail::heads_of_width(call, x, options_.head_dim);
    detail::check_distinct_elements(call, view);
    const Index own = positions.checked_length(call, view.shape(), std::ssize(options_.sections));
    turn_view(view, positions, direction, factor, length.value_or(own));
  }

  template <class S>
  NADARAYA_ONCE void turn_view(const Heads<S>& view, const detail::TokenPositions& positions,
                               double direction, double factor, Index length) const {
    const detail::FlushDenormals flush;
    constexpr auto most = static_cast<std::size_t>(detail::Angles<float>::most);
    std::array<double, most> rates{};
    std::array<double, most> turns{};
    Index rates_from = -1;
    detail::rotate_view(
        view, pairs(), options_.pairing, [&](auto& angles, Index batch, Span tokens, Span run) {
          if (std::exchange(rates_from, run.begin) != run.begin) {
            for (Index pair = run.begin; pair < run.end; ++pair) {
              rates[static_cast<std::size_t>(pair - run.begin)] =
                  direction / detail::full_turn *
                  (length <= fixed_up_to_ ? frequencies_[static_cast<std::size_t>(pair)]
                                          : frequency(pair, length));
            }
          }
          double* next = turns.data();
          for (Index token = tokens.begin; token < tokens.end; ++token) {
            std::array<double, most_sections> own{};
            for (Index axis = 0; axis < positions.axes(); ++axis)
              own.begin()[axis] =
                  static_cast<double>(positions.at(view.shape(), batch, token, axis));
            const Index* const axes = positions.axes() > 1 ? axes_.data() + run.begin : nullptr;
            for (Index i = 0; i < run.size(); ++i)
              *next++ = own.begin()[axes != nullptr ? axes[i] : 0] * rates.begin()[i];
          }
          angles.set(turns.data(), next - turns.data(), factor);
        });
  }

  RopeOptions options_;
  std::vector<double> frequencies_;
  std::vector<Index> axes_;                                // of each pair, if there are sections
  Index fixed_up_to_ = std::numeric_limits<Index>::max();  // the last length for `frequencies_`
  double attention_factor_ = 1;
};

/// The gradient of a `Rope`, which has no parameters.
template <class T>
struct RopeGradients {
  Matrix<T> input;  ///< (batch * tokens) x (heads * head_dim)
};

/// The gradient for `rope.apply(x, positions)`, from that of its result, which has the shape of
/// `RopeGradients::input`. Only the shape of x is used. `Rope::backward` does the same in place.
/// Throws if a shape is wrong.
template <detail::Dense G, detail::Data X>
RopeGradients<detail::ScalarOf<G>> backward(const Rope& rope, const G& output_gradient, const X& x,
                                            const detail::TokenPositions& positions = 0) {
  const Axes size = detail::heads_of_width("backward", x, rope.options().head_dim).shape();
  RopeGradients<detail::ScalarOf<G>> result{output_gradient.matrix()};
  detail::require(result.input.rows() == size.batch * size.tokens &&
                      result.input.cols() == size.heads * size.dim,
                  "backward", "the gradient must be ", size.batch * size.tokens, " x ",
                  size.heads * size.dim, ", but is ", result.input.rows(), " x ",
                  result.input.cols());
  rope.backward(heads(result.input, size.heads, size.batch), positions);
  return result;
}

}  // namespace nadaraya
