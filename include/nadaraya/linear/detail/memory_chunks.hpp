// The chunked form of a memory. Within a chunk that starts from S0 and U0,
//
//   S_t = p_t S0 + u_t U0 + sum_{j <= t} m_tj k_j^T e_j
//   U_t = n_t U0 + sum_{j <= t} n_tj k_j^T e_j
//
// so reads, errors and the next state are matrix products. The shares p, u, m and n are running
// products of gates. Nothing is divided by a gate, so a strong decay cannot overflow.
//
// A probe is a set of rows that reads the state: each query head of the group, and then the keys if
// the rule needs errors.
#pragma once

#include "nadaraya/detail/backward/scratch_rows.hpp"
#include "nadaraya/detail/ops/running_softmax.hpp"
#include "nadaraya/detail/products/linear_chunk.hpp"
#include "nadaraya/linear/detail/memory_head.hpp"

namespace nadaraya::detail {

template <class T>
class MemoryChunks {
 public:
  static constexpr Index chunk = 16;  // a row of float shares is one cache line

  MemoryChunks(const MemoryParams<T>& params, Arena& memory) : params_(params), memory_(memory) {}

  void run(const MemoryHead<T>& head) {
    for (Index first = head.sequence.begin; first < head.sequence.end; first += chunk) {
      const Span tokens{first, std::min(first + chunk, head.sequence.end)};
      // With two writes for each token, a chunk would take more work than its steps.
      if (!params_.rule.is_general() && try_chunk(head, tokens)) continue;
      start_sum();
      for (Index token = tokens.begin; token < tokens.end; ++token) head.step(token);
    }
  }

  /// Makes `add_to_sum` start afresh. Call it when the state has been changed in another way.
  void start_sum() { plain_additions_ = 0; }

 protected:  // for chunk_gradients.hpp
  Packed<T> take(Index rows, Index stride) { return {memory_.take<T>(rows * stride), stride}; }
  [[nodiscard]] T* row(Index probe, Index t) const { return rows_ + (probe * chunk + t) * stride_; }
  [[nodiscard]] T* scores(Index probe, Index t) const {
    return scores_ + (probe * chunk + t) * chunk;
  }
  [[nodiscard]] T* recalled(Index probe) const { return recalled_ + probe * chunk * value_stride_; }

  /// Returns false, with the state unchanged, if the features need scales or a result is not
  /// finite. In a matrix product, a NaN would reach earlier tokens, and would survive a gate of 0.
  bool try_chunk(const MemoryHead<T>& head, Span tokens) {
    const Index count = tokens.size();
    const Index columns = params_.value_columns();
    if (!load(head, tokens)) return false;
    find_shares(head, tokens, [](Index /*done*/) {});
    find_errors(head, tokens, 0);
    // A NaN that would enter the next state shows in the outputs. With none, the inputs are
    // checked.
    if (params_.group == 0 && !(all_finite(chunk_.key_columns.block(width_, chunk)) &&
                                all_finite(chunk_.values.block(count, columns)) &&
                                all_finite(head.state.block(depth_, columns))))
      return false;
    for (Index probe = 0; probe < params_.group; ++probe) {
      attend(probe, count);
      if (!all_finite(Rows<T>{recalled(probe), value_stride_, count, columns})) return false;
      head.store(probe, tokens, recalled(probe), value_stride_);
    }
    advance(head, count);
    return true;
  }

  /// Loads the chunk's queries, keys and values. Returns whether the features need no scales.
  bool load(const MemoryHead<T>& head, Span tokens) {
    const Index group = params_.group;
    bool is_plain = true;
    for (Index probe = 0; probe <= group; ++probe) {
      head.load(probe < group ? head.queries : head.keys, probe, tokens, row(probe, 0), stride_);
      std::fill(row(probe, tokens.size()), row(probe, chunk), T{0});
      is_plain = is_plain && head.needs_no_scales({row(probe, 0), stride_, tokens.size()});
    }
    head.load(head.values, 0, tokens, chunk_.values.data, value_stride_);
    transpose_rows<T>({row(group, 0), stride_}, chunk, width_, chunk_.key_columns);
    return is_plain;
  }

  /// Finds the shares token by token, with the probes' scores. Calls `show(done)` after each number
  /// of tokens, from 0 on.
  void find_shares(const MemoryHead<T>& head, Span tokens, Callback<Index> show) {
    const Recurrence& rule = params_.rule;
    std::fill_n(shares_, channels_ * chunk, T{0});
    std::fill_n(kept_, params_.key_columns(), T{1});
    std::fill_n(from_momentum_, params_.key_columns(), T{0});
    std::fill_n(decayed_, tokens.size() < chunk ? probes_ * chunk * stride_ : 0, T{0});
    momentum_shares_.fill(0);
    momentum_kept_ = 1;
    if (!rule.per_channel) chunk_.score({scores_, chunk, probes_ * chunk, chunk}, {rows_, stride_});
    show(0);
    for (Index t = 0; t < tokens.size(); ++t) {
      if (corrects_ && rule.errs_before_forgetting) probe_state(params_.group, t);
      head.load_decay(tokens.begin + t, decay_);
      decay_shares(t, head.at(rule.momenta, tokens.begin + t));
      show(t + 1);
      // A key's score with itself is never read, so the shares may already include its own write.
      if (corrects_ && !rule.errs_before_forgetting) probe_state(params_.group, t);
      for (Index probe = 0; probe < params_.group; ++probe) probe_state(probe, t);
    }
  }

  void decay_shares(Index t, T eta) {
    const auto shrunk = [=](T share) { return share * eta < T{0x1p-70} ? 0 : share * eta; };
    if (params_.shape.momentum)
      std::transform(momentum_shares_.begin(), momentum_shares_.end(), momentum_shares_.begin(),
                     shrunk);
    if (!params_.shape.momentum && t > 0) momentum_shares_[static_cast<std::size_t>(t - 1)] = 0;
    momentum_shares_[static_cast<std::size_t>(t)] = 1;
    momentum_kept_ = shrunk(momentum_kept_);
    vectorized<T>([shares = shares_, decay = decay_, kept = kept_, from_momentum = from_momentum_,
                   added = momentum_shares_.data(), n = momentum_kept_, channels = channels_,
                   width = width_]<class P>() NADARAYA_INLINE_LAMBDA {
      for (Index c = 0; c < channels; ++c) {
        for (Index j = 0; j < chunk; j += P::lanes)
          flushed(fma(P::load(shares + c * chunk + j), P(decay[c]), P::load(added + j)))
              .store(shares + c * chunk + j);
      }
      for (Index c = 0; c < width; c += P::lanes) {
        flushed(P::load(kept + c) * P::load(decay + c)).store(kept + c);
        flushed(fma(P::load(from_momentum + c), P::load(decay + c), P(n))).store(from_momentum + c);
      }
    });
  }

  /// For one row of a probe, under the shares so far: its factors for reading S0 and U0, and its
  /// scores with the chunk's keys.
  void probe_state(Index probe, Index t) const {
    vectorized<T>([x = row(probe, t), out = scores(probe, t),
                   decayed = decayed_ + (probe * chunk + t) * stride_,
                   keys = chunk_.key_columns.data, shares = shares_, kept = kept_,
                   from_momentum = from_momentum_, width = width_, depth = depth_,
                   per_channel = params_.rule.per_channel]<class P>() NADARAYA_INLINE_LAMBDA {
      for (Index c = 0; c < width; c += P::lanes)
        (P::load(x + c) * P::load(kept + c)).store(decayed + c);
      for (Index c = 0; c < depth - width; c += P::lanes)
        (P::load(x + c) * P::load(from_momentum + c)).store(decayed + width + c);
      constexpr int packs = chunk / P::lanes;
      P sums[packs];
      NADARAYA_UNROLL
      for (int j = 0; j < packs; ++j)
        sums[j] = per_channel ? P(0) : P::load(out + j * P::lanes) * P::load(shares + j * P::lanes);
      for (Index c = 0; per_channel && c < width; ++c) {
        NADARAYA_UNROLL
        for (int j = 0; j < packs; ++j)
          sums[j] = fma(
              P::load(keys + c * chunk + j * P::lanes) * P::load(shares + c * chunk + j * P::lanes),
              P(x[c]), sums[j]);
      }
      NADARAYA_UNROLL
      for (int j = 0; j < packs; ++j) sums[j].store(out + j * P::lanes);
    });
  }

  /// Reads the state with the probes from `first` on, and replaces the values by the errors. What
  /// the keys recalled is replaced by the errors before they are multiplied by their rates.
  void find_errors(const MemoryHead<T>& head, Span tokens, Index first) {
    const Index count = tokens.size();
    const Index columns = params_.value_columns();
    chunk_.read({recalled(first), value_stride_, (probes_ - first) * chunk, columns},
                {decayed_ + first * chunk * stride_, stride_}, head.state, depth_);
    if (corrects_) {
      T factors[chunk]{};
      const Rows<T> errors{chunk_.values.data, value_stride_, count, columns};
      transform(errors, [known = recalled(params_.group), stride = value_stride_]<class P>(
                            const P& value, Index t, Index column) NADARAYA_INLINE_LAMBDA {
        return value - P::load(known + t * stride + column);
      });
      for (Index t = 0; t < count; ++t) factors[t] = head.at(params_.rule.rates, tokens.begin + t);
      substitute_forward(errors, scores(params_.group, 0), chunk, factors, recalled(params_.group));
    }
  }

  /// Adds the chunk's own writes to what one head's queries recall.
  void attend(Index probe, Index count) const {
    chunk_.attend({recalled(probe), value_stride_, count, params_.value_columns()},
                  {scores(probe, 0), chunk}, count);
  }

  /// Sets `carried_` to the keys times their shares in the next state.
  void carry_keys(const T* shares, Index share_stride) const {
    transform(Rows<T>{carried_.data, chunk, width_, chunk},
              [=, keys = chunk_.key_columns.data]<class P>(const P&, Index c, Index j)
                  NADARAYA_INLINE_LAMBDA {
                    return P::load(keys + c * chunk + j) * P::load(shares + c * share_stride + j);
                  });
  }

  /// Updates S or its gradient by `add(to, rescale)`, which sets to = rescale * to + a product.
  /// After many chunks with no decay the sum is large, so the additions then use Kahan's
  /// compensation.
  template <class Add>
  void add_to_sum(const Packed<T>& sum, const Add& add) {
    constexpr Index most_plain = 256;
    const bool is_plain = !params_.shape.momentum &&
                          std::all_of(kept_, kept_ + channels_, [](T p) { return p == 1; });
    plain_additions_ = is_plain ? plain_additions_ + 1 : 0;
    if (plain_additions_ < most_plain) return add(sum, {kept_});
    if (plain_additions_ == most_plain) std::fill_n(lost_, width_ * sum.row_stride, T{0});
    add({lost_, sum.row_stride}, adding<T>);
    carry_all(sum.data, lost_, width_ * sum.row_stride);
  }

  void advance(const MemoryHead<T>& head, Index count) {
    const auto write = [&](const Packed<T>& to, Rescale<T> rescale) {
      chunk_.write({to.data, to.row_stride, width_, params_.value_columns()},
                   {carried_.data, chunk}, count, rescale);
    };
    carry_keys(shares_, params_.rule.per_channel ? chunk : 0);
    // A rule that writes errors also corrects those of rounding, and needs no compensation.
    corrects_ ? write(head.state, {kept_}) : add_to_sum(head.state, write);
    if (!params_.shape.momentum) return;
    transform(
        Rows<T>{head.state.data, head.state.row_stride, width_, params_.value_columns()},
        [u = head.momentum(), share = from_momentum_]<class P>(const P& s, Index c, Index column)
            NADARAYA_INLINE_LAMBDA { return fma(u.template load<P>(c, column), P(share[c]), s); });
    std::fill_n(kept_, width_, momentum_kept_);
    carry_keys(momentum_shares_.data(), 0);
    write(head.momentum(), {kept_});
  }

  const MemoryParams<T>& params_;
  Arena& memory_;
  Index width_ = params_.shape.key_dim;
  Index depth_ = params_.state_rows();  // of S and U
  bool corrects_ = !params_.rule.rates.empty();
  Index probes_ = params_.group + (corrects_ ? 1 : 0);
  Index channels_ = params_.rule.per_channel ? width_ : 1;
  Index stride_ = 2 * params_.key_columns() + line<T>;
  Index value_stride_ = params_.value_columns() + line<T>;
  T* rows_ = memory_.take<T>((params_.group + 1) * chunk * stride_);
  T* decayed_ = memory_.take<T>(probes_ * chunk * stride_);  // the rows times p, and then times u
  T* recalled_ = memory_.take<T>(probes_ * chunk * value_stride_);
  // Its values become the errors e.
  LinearChunk<T> chunk_{width_, take(width_, chunk), take(chunk, value_stride_)};
  T* scores_ = memory_.take<T>(probes_ * chunk * chunk);
  Packed<T> carried_ = take(width_, chunk);
  T* shares_ = memory_.take<T>(channels_ * chunk);  // m, for each channel
  T* decay_ = memory_.take<T>(params_.key_columns());
  T* kept_ = memory_.take<T>(params_.key_columns());           // p
  T* from_momentum_ = memory_.take<T>(params_.key_columns());  // u
  // What `add_to_sum` has rounded away.
  T* lost_ = memory_.take<T>(width_ * odd_stride<T>(params_.value_columns()));
  Index plain_additions_ = 0;
  std::array<T, chunk> momentum_shares_{};
  T momentum_kept_ = 1;
};

}  // namespace nadaraya::detail
