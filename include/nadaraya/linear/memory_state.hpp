// What a matrix memory carries from one call to the next.
#pragma once

#include <vector>

#include "nadaraya/core/footprint.hpp"
#include "nadaraya/core/workspace.hpp"
#include "nadaraya/detail/ops/packing.hpp"

namespace nadaraya {

/// The sizes and the parts of a `MemoryState`.
struct MemoryOptions {
  Index batch = 1;        ///< the sequences
  Index heads = 1;        ///< of the values
  Index key_dim = 0;      ///< the rows of S
  Index value_dim = 0;    ///< the columns of S
  bool momentum = false;  ///< keeps U as well
  /// Keeps z as well, which is the S of a value that is always 1, and divides each output by q z +
  /// epsilon.
  bool normalized = false;
  double epsilon = 0;  ///< keeps that divisor from 0
  /// Keeps the states before so many last tokens too, for `rewind`. Each takes as much memory as
  /// the state itself.
  Index history = 0;
};

/// The matrices of a memory, for each batch item and head. They start at zero, and a copy is
/// independent. The accessors throw if an item or head is out of range, or if the state has no such
/// part.
template <std::floating_point T = float>
class MemoryState {
  template <class M>
  using View = Eigen::Map<M, 0, Eigen::OuterStride<>>;

 public:
  /// Throws unless the sizes are positive, and epsilon and the history are finite and not negative.
  explicit MemoryState(const MemoryOptions& options) : options_(options) {
    detail::require(
        options.batch > 0 && options.heads > 0 && options.key_dim > 0 && options.value_dim > 0,
        call, "the sizes must be positive, but are [", options.batch, ", ", options.heads, ", ",
        options.key_dim, ", ", options.value_dim, "]");
    detail::require(detail::is_finite(options.epsilon) && options.epsilon >= 0, call,
                    "epsilon must be finite and not negative, but is ", options.epsilon);
    detail::require(options.history >= 0, call, "the history must not be negative, but is ",
                    options.history);
    const Index copies = 1 + std::min(options.history, detail::far_position);
    detail::checked_product(
        call, {copies, options.batch, options.heads, options.key_dim, options.value_dim, 1024});
    lines_.resize(static_cast<std::size_t>(copies * whole_size() / detail::line<T>));
    past_.resize(static_cast<std::size_t>(options.history > 0 ? options.batch : 0));
  }

  /// The options that it was made with.
  [[nodiscard]] const MemoryOptions& options() const { return options_; }
  /// Sets it back to zero.
  void clear() {
    std::fill(lines_.begin(), lines_.end(), Line{});
    std::fill(past_.begin(), past_.end(), Past{});
  }

  /// Takes back the last tokens of one batch item, such as drafts that were rejected. They may be
  /// from several calls. Throws, with nothing changed, if the history holds fewer.
  void rewind(Index tokens, Index item) {
    T* const now = matrix(item).data();
    const Index held = past_.empty() ? 0 : past_.begin()[item].held;
    detail::require(0 <= tokens && tokens <= held, call, "it can take back from 0 to ", held,
                    " tokens of item ", item, ", with its history of ", options_.history,
                    ", but not ", tokens);
    if (tokens == 0) return;
    Past& past = past_.begin()[item];
    past = {(past.next + options_.history - tokens) % options_.history, held - tokens};
    std::copy_n(now + (1 + past.next) * whole_size(), options_.heads * head_size(), now);
  }
  /// The same for a state of one item.
  void rewind(Index tokens) {
    detail::require(options_.batch == 1, call, "it has ", options_.batch,
                    " items, so rewind needs to be told which");
    rewind(tokens, 0);
  }

  /// S, which is key_dim x value_dim.
  View<Matrix<T>> matrix(Index item = 0, Index head = 0) {
    return part<Matrix<T>>(item, head, true, 0, options_.value_dim);
  }
  [[nodiscard]] View<const Matrix<T>> matrix(Index item = 0, Index head = 0) const {
    return part<const Matrix<T>>(item, head, true, 0, options_.value_dim);
  }
  /// U, of the same shape, if the state has momentum.
  View<Matrix<T>> momentum(Index item = 0, Index head = 0) {
    return part<Matrix<T>>(item, head, options_.momentum, options_.key_dim * stride(),
                           options_.value_dim);
  }
  [[nodiscard]] View<const Matrix<T>> momentum(Index item = 0, Index head = 0) const {
    return part<const Matrix<T>>(item, head, options_.momentum, options_.key_dim * stride(),
                                 options_.value_dim);
  }
  /// z, which is key_dim x 1, if the state is normalised.
  View<Matrix<T>> normalizer(Index item = 0, Index head = 0) {
    return part<Matrix<T>>(item, head, options_.normalized, options_.value_dim, 1);
  }
  [[nodiscard]] View<const Matrix<T>> normalizer(Index item = 0, Index head = 0) const {
    return part<const Matrix<T>>(item, head, options_.normalized, options_.value_dim, 1);
  }
  /// The log scales, which are key_dim x 1, if the state is normalised. Row c of S, U and z holds
  /// its sums divided by e^scale_c. A scale is 0 unless feature c of every key is below 1e-13.
  View<Matrix<T>> log_scales(Index item = 0, Index head = 0) {
    return {part<Matrix<T>>(item, head, options_.normalized, rows() * stride(), 1).data(),
            options_.key_dim, 1, Eigen::OuterStride<>(1)};
  }
  [[nodiscard]] View<const Matrix<T>> log_scales(Index item = 0, Index head = 0) const {
    return {part<const Matrix<T>>(item, head, options_.normalized, rows() * stride(), 1).data(),
            options_.key_dim, 1, Eigen::OuterStride<>(1)};
  }

 private:
  static constexpr const char* call = "MemoryState";

  struct alignas(64) Line {
    std::array<T, static_cast<std::size_t>(detail::line<T>)> numbers;
  };

  /// The earlier states follow the present one in a ring, each with the same layout.
  struct Past {
    Index next = 0;  // the slot to write
    Index held = 0;
  };

  // A head has the rows of S, with z as one more column; then those of U; then the log scales;
  // then room for one step.
  [[nodiscard]] Index stride() const {
    return detail::odd_stride<T>(options_.value_dim + (options_.normalized ? 1 : 0));
  }
  [[nodiscard]] Index rows() const { return options_.key_dim * (options_.momentum ? 2 : 1); }
  [[nodiscard]] Index head_size() const {
    return (rows() + 2) * stride() + 6 * detail::round_up(options_.key_dim, detail::line<T>);
  }
  [[nodiscard]] Index whole_size() const { return options_.batch * options_.heads * head_size(); }
  [[nodiscard]] T* start(Index item, Index head) const {
    detail::require(!lines_.empty(), call, "it was moved from");
    return reinterpret_cast<T*>(const_cast<Line*>(lines_.data())) +
           (item * options_.heads + head) * head_size();
  }

  template <class M>
  [[nodiscard]] View<M> part(Index item, Index head, bool exists, Index offset,
                             Index columns) const {
    detail::require(
        Span{0, options_.batch}.contains(item) && Span{0, options_.heads}.contains(head), call,
        "it has ", options_.batch, " items of ", options_.heads, " heads, so there is no head ",
        head, " of item ", item);
    detail::require(exists, call, "it was made without this part");
    return {start(item, head) + offset, options_.key_dim, columns, Eigen::OuterStride<>(stride())};
  }

  friend detail::Packed<T> packed_state(const MemoryState& state, Index item, Index head) {
    return {state.start(item, head), state.stride()};
  }

  friend detail::Footprint footprint_of(const MemoryState& state) {
    return detail::footprint_of(state.lines_.data(), std::ssize(state.lines_));
  }

  /// Keeps a head as it is before the token with this number, among those that a call keeps.
  friend void remember(MemoryState& state, T* head, Index number) {
    const Index item = (head - state.start(0, 0)) / (state.options_.heads * state.head_size());
    const Index slot = (state.past_.begin()[item].next + number) % state.options_.history;
    std::copy_n(head, state.head_size(), head + (1 + slot) * state.whole_size());
  }
  /// Once all heads have been kept.
  friend void count_tokens(MemoryState& state, Index item, Index tokens) {
    const Index room = state.options_.history;
    Past& past = state.past_.begin()[item];
    past = {(past.next + std::min(tokens, room)) % room, std::min(room, past.held + tokens)};
  }

  Line* backup() { return backup_.template reserve<Line>(std::ssize(lines_)); }
  friend void back_up(MemoryState& state) {
    std::copy(state.lines_.begin(), state.lines_.end(), state.backup());
  }
  friend void restore(MemoryState& state) {
    std::copy_n(state.backup(), state.lines_.size(), state.lines_.begin());
  }

  MemoryOptions options_;
  std::vector<Line> lines_;
  std::vector<Past> past_;  // for each item
  detail::Buffer backup_;   // empty until a call has a feature map that may throw
};

}  // namespace nadaraya
