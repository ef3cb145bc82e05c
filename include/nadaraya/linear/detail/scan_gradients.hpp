// The backward pass of a scan. A state for each token would take too much memory, so a first pass
// keeps a checkpoint every few chunks. Going back, the states in between are computed again from
// it.
#pragma once

#include "nadaraya/linear/detail/chunk_gradients.hpp"
#include "nadaraya/linear/detail/step_gradients.hpp"

namespace nadaraya::detail {

/// A task: one head of one item of the state.
template <class T>
class ScanGradientTask {
 public:
  /// `learning` is `params` with no queries, for the passes that only need the states.
  ScanGradientTask(const MemoryParams<T>& params, const MemoryParams<T>& learning,
                   const MemoryBackward<T>& back, Index state_stride, Arena& memory)
      : learning_(learning),
        learner_(learning, memory),
        gradients_(params, back, memory),
        steps_(params, back, memory),
        size_(params.state_rows() * state_stride + params.key_columns()),
        checkpoints_(memory.take<T>(divide_up(params.rule.size.tokens, run_tokens) * size_)),
        states_(memory.take<T>(run_chunks * size_)),
        of_last_(memory.take<T>(size_)),
        // With the room that `MemoryHead::step` needs after it.
        state_{memory.take<T>(size_ + 2 * state_stride + 5 * params.key_columns()), state_stride},
        token_states_(memory.take<T>(chunk * size_)) {}

  void run(const MemoryHead<T>& head, const Packed<T>& of_state) {
    std::copy_n(of_state.data, size_, of_last_);
    keep_states(head, head.state.data, head.sequence, run_tokens, checkpoints_);
    if (!learning_.rule.is_general() && go_back(head, of_state, /*by_tokens=*/false)) return;
    std::copy_n(of_last_, size_, of_state.data);
    go_back(head, of_state, /*by_tokens=*/true);
  }

 private:
  static constexpr Index chunk = ChunkGradients<T>::chunk;
  static constexpr Index run_chunks = 8;  // their states fit a second-level cache
  static constexpr Index run_tokens = run_chunks * chunk;

  /// Goes through the sequence from its end. Unless it goes by tokens, it stops and returns false
  /// at the first gradient that is not finite.
  bool go_back(const MemoryHead<T>& head, const Packed<T>& of_state, bool by_tokens) {
    for (Index run = divide_up(head.sequence.size(), run_tokens) - 1; run >= 0; --run) {
      const Span tokens = Tiling::piece(head.sequence, run_tokens, run);
      keep_states(head, checkpoints_ + run * size_, tokens, chunk, states_);
      for (Index i = divide_up(tokens.size(), chunk) - 1; i >= 0; --i) {
        const Packed<T> state{states_ + i * size_, state_.row_stride};
        const MemoryHead<T> own{head.params, head.batch, head.head, Tiling::piece(tokens, chunk, i),
                                state};
        if (by_tokens || !gradients_.run(own, own.sequence, of_state)) {
          gradients_.start_sum();
          go_back_by_tokens(own, of_state);
        } else if (!gradients_.were_finite()) {
          return false;
        }
      }
    }
    return true;
  }

  void go_back_by_tokens(const MemoryHead<T>& head, const Packed<T>& of_state) const {
    const Span tokens = head.sequence;
    const MemoryHead<T> learner{learning_, head.batch, head.head, tokens, state_};
    const MemoryHead<T> own{head.params, head.batch, head.head, tokens, state_};
    std::copy_n(head.state.data, size_, state_.data);
    for (Index t = 0; t < tokens.size(); ++t) {
      std::copy_n(state_.data, size_, token_states_ + t * size_);
      learner.step(tokens.begin + t);
    }
    for (Index t = tokens.size() - 1; t >= 0; --t) {
      steps_.undo_reads(own, tokens.begin + t, of_state);
      std::copy_n(token_states_ + t * size_, size_, state_.data);
      steps_.undo_write(own, tokens.begin + t, of_state);
      if (!learning_.rule.is_general()) std::copy_n(token_states_ + t * size_, size_, state_.data);
    }
  }

  /// Writes the state before each piece of the tokens.
  void keep_states(const MemoryHead<T>& head, const T* first, Span tokens, Index piece, T* to) {
    std::copy_n(first, size_, state_.data);
    learner_.start_sum();
    for (Index i = 0; i < divide_up(tokens.size(), piece); ++i) {
      if (i > 0)
        learner_.run(
            {learning_, head.batch, head.head, Tiling::piece(tokens, piece, i - 1), state_});
      std::copy_n(state_.data, size_, to + i * size_);
    }
  }

  const MemoryParams<T>& learning_;
  MemoryChunks<T> learner_;
  ChunkGradients<T> gradients_;
  StepGradients<T> steps_;
  Index size_;  // of a state, with its scales
  T* checkpoints_;
  T* states_;
  T* of_last_;
  Packed<T> state_;
  T* token_states_;  // within a chunk
};

/// The gradient of an input that may be shared between heads, tokens or batch items. The tasks
/// write a number for each of those, and `summed` adds them up to the input's own shape.
template <class T>
class SpreadGradient {
 public:
  /// `own` are the input's axes. With a batch of 0, there is no such input.
  SpreadGradient(const Axes& size, Index heads, const Axes& own)
      : own_(own),
        all_{own.batch > 0 ? size.batch : 0, heads, size.tokens, own.dim},
        numbers_(all_.batch * all_.tokens, own.batch > 0 ? heads * own.dim : 0) {}

  Heads<T> view() {
    const Index row = numbers_.cols();
    return {numbers_.data(), all_, {all_.tokens * row, all_.dim, row, 1}};
  }

  /// (batch * tokens) x (heads * dim) of the input's own axes.
  Matrix<T> summed() && {
    if (all_ == own_ || own_.batch == 0) return std::move(numbers_);
    Matrix<DoubleFor<T>> sums =
        Matrix<DoubleFor<T>>::Zero(own_.batch * own_.tokens, own_.heads * own_.dim);
    for (Index row = 0; row < numbers_.rows(); ++row) {
      const Index own =
          row / all_.tokens % own_.batch * own_.tokens + row % all_.tokens % own_.tokens;
      for (Index head = 0; head < all_.heads; ++head) {
        add_array(&sums(own, head * own_.heads / all_.heads * own_.dim),
                  &numbers_(row, head * own_.dim), own_.dim);
      }
    }
    return sums.template cast<T>();
  }

 private:
  Axes own_;
  Axes all_;
  Matrix<T> numbers_;
};

/// Returns the gradients of the queries, the keys, the values, the decays, the rates, the
/// momenta, a and b. `of_state` comes in as the gradient of the last state, and leaves as that of
/// the first.
template <class T>
std::array<Matrix<T>, 8> run_scan_gradients(const MemoryCall<T>& call, MemoryBackward<T> back,
                                            const MemoryState<T>& state, MemoryState<T>& of_state) {
  const MemoryParams<T>& params = call.params;
  const Recurrence& rule = params.rule;
  const Index heads = rule.size.heads;
  const Axes decays =
      rule.fixed_decay != nullptr ? Axes{1, rule.fixed_decay->size(), 1, 1} : rule.gates.shape;
  std::array<SpreadGradient<T>, 8> all{{{rule.size, heads * params.group, params.data[0].shape},
                                        {rule.size, heads, params.data[1].shape},
                                        {rule.size, heads, params.data[2].shape},
                                        {rule.size, heads, decays},
                                        {rule.size, heads, rule.rates.shape},
                                        {rule.size, heads, rule.momenta.shape},
                                        {rule.size, heads, rule.general[0].shape},
                                        {rule.size, heads, rule.general[1].shape}}};
  back.of_data = {all[0].view(), all[1].view(), all[2].view()};
  back.of_decays = all[3].view();
  back.of_rates = all[4].view();
  back.of_momenta = all[5].view();
  back.of_general = {all[6].view(), all[7].view()};

  MemoryParams<T> learning = params;
  learning.group = 0;
  const Packed<T> first = packed_state(state, 0, 0);
  const auto task_in = [&](Arena& memory) {
    return ScanGradientTask<T>(params, learning, back, first.row_stride, memory);
  };
  call.for_each_head(state, task_in, [&](const MemoryHead<T>& head, Arena& memory) {
    // The two states have one layout.
    const Packed<T> own{packed_state(of_state, 0, 0).data + (head.state.data - first.data),
                        first.row_stride};
    task_in(memory).run(head, own);
  });
  std::array<Matrix<T>, 8> sums;
  for (std::size_t i = 0; i < all.size(); ++i) sums[i] = std::move(all[i]).summed();
  return sums;
}

}  // namespace nadaraya::detail
