// The backward pass through one chunk of a memory. It takes the steps of memory_chunks.hpp in
// reverse: the next state, the errors, the reads, and last the running products of the gates. It
// keeps those products after each token, so it never divides by a gate.
//
// `of_x` is the gradient of x, and `undo_x` is the backward pass of step x.
#pragma once

#include "nadaraya/linear/detail/input_gradients.hpp"

namespace nadaraya::detail {

template <class T>
class ChunkGradients : MemoryChunks<T> {
  using Base = MemoryChunks<T>;
  using Base::carried_, Base::channels_, Base::chunk_, Base::corrects_, Base::decayed_,
      Base::depth_;
  using Base::params_, Base::probes_, Base::rows_, Base::stride_, Base::value_stride_, Base::width_;

 public:
  using Base::chunk, Base::start_sum;

  ChunkGradients(const MemoryParams<T>& params, const MemoryBackward<T>& back, Arena& memory)
      : Base(params, memory), back_(back) {}

  /// `head.state` is the state before the chunk. `of_state` comes in as the gradient of the state
  /// after the chunk, and leaves as that of the state before. Returns false, with nothing done, if
  /// the features need scales.
  bool run(const MemoryHead<T>& head, Span tokens, const Packed<T>& of_state) {
    count_ = tokens.size();
    if (!Base::load(head, tokens)) return false;
    repeat_forward(head, tokens);
    load_output_gradient(head, tokens);
    undo_advance(head.state, of_state);
    undo_errors(head, tokens);
    undo_reads(head.state, of_state);
    undo_shares(head, tokens);
    is_finite_ = is_finite_ && all_finite(of_errors_.block(count_, value_columns_)) &&
                 all_finite(of_shares().written, stage_size_);
    for (Index probe = 0; probe <= params_.group; ++probe) {
      const Rows<T> own{of_rows_.address(probe * chunk, 0), stride_, count_, key_columns_};
      is_finite_ = is_finite_ && all_finite(own);
      back_.store_rows(head, probe < params_.group ? head.queries : head.keys, probe, tokens, own,
                       of_decayed_.data);
    }
    return true;
  }

  /// Whether all gradients so far are finite. If not, a NaN may have spread to unrelated tokens.
  [[nodiscard]] bool were_finite() const { return is_finite_; }

 private:
  /// The m, p, u and n of memory_chunks.hpp after one token, with its G; or their gradients.
  struct Shares {
    T* written;  // m, for each channel
    T* kept;
    T* from_momentum;
    T* decay;
    T* momentum;  // n for each token, and then for U0
  };

  /// The shares after this many tokens of the chunk.
  [[nodiscard]] Shares stage(Index tokens) const {
    T* const written = stages_ + tokens * stage_size_;
    T* const kept = written + channels_ * chunk;
    return {written, kept, kept + key_columns_, kept + 2 * key_columns_, kept + 3 * key_columns_};
  }
  [[nodiscard]] Shares of_shares() const { return stage(chunk + 1); }

  /// Runs the forward pass again, keeps each stage of the shares, and clears the gradients.
  void repeat_forward(const MemoryHead<T>& head, Span tokens) {
    Base::find_shares(head, tokens, [&](Index done) {
      const Shares to = stage(done);
      std::copy_n(Base::shares_, channels_ * chunk, to.written);
      std::copy_n(Base::kept_, key_columns_, to.kept);
      std::copy_n(Base::from_momentum_, key_columns_, to.from_momentum);
      if (done > 0) std::copy_n(Base::decay_, key_columns_, to.decay);
      *std::copy_n(Base::momentum_shares_.data(), chunk, to.momentum) = Base::momentum_kept_;
    });
    Base::find_errors(head, tokens, params_.shape.normalized ? 0 : params_.group);
    std::fill(chunk_.values.address(count_, 0), chunk_.values.address(chunk, 0), T{0});
    transpose_rows(chunk_.values, chunk, value_columns_, error_columns_);
    std::fill_n(of_shares().written, stage_size_, T{0});
    std::fill_n(of_key_columns_.data, width_ * chunk, T{0});
    std::fill_n(of_rows_.data, (params_.group + 1) * chunk * stride_, T{0});
  }

  /// Sets `of_recalled_`. A normalised output is the sums divided by their last column.
  void load_output_gradient(const MemoryHead<T>& head, Span tokens) const {
    const Index width = params_.shape.value_dim;
    std::fill_n(of_recalled_.data, probe_rows_ * value_stride_, T{0});
    for (Index probe = 0; probe < params_.group; ++probe) {
      const Packed<T> own = of_recalled_.from(probe * chunk, 0);
      back_.load_gradient(head, probe, tokens, own);
      if (!params_.shape.normalized) continue;
      Base::attend(probe, count_);
      for (Index t = 0; t < count_; ++t) {
        const T* const sums = Base::recalled(probe) + t * value_stride_;
        const T divisor = sums[width] + static_cast<T>(params_.shape.epsilon);
        const T share = divisor == 0 ? 0 : 1 / divisor;
        T* const g = own.address(t, 0);
        set_scaled(g, share, g, width);
        g[width] = -dot_of(g, sums, width) * share;
      }
    }
  }

  /// out[c * step] += a.row(c) . b.row(c), for the rows of a state.
  void add_row_dots(const Packed<T>& a, const Packed<T>& b, T* out, Index step) const {
    vectorized<T>([=, rows = width_, columns = value_columns_]<class P>() NADARAYA_INLINE_LAMBDA {
      add_over_rows<P, T>(rows, columns, nullptr, out, step,
                          [&](Index c, Index column) NADARAYA_INLINE_LAMBDA {
                            return a.template load<P>(c, column) * b.template load<P>(c, column);
                          });
    });
  }

  /// From the gradient of the next state to those of the errors, the keys and the last shares.
  void undo_advance(const Packed<T>& state, const Packed<T>& of_state) const {
    const Shares of = of_shares();
    const auto undo_write = [&](const Packed<T>& of_part, const T* shares, T* to, Index step,
                                Rescale<T> rescale) {
      Base::carry_keys(shares, step);
      multiply({.out = of_errors_.block(count_, value_columns_),
                .a = left_factor(carried_).transposed(),
                .depth = width_,
                .rescale = rescale},
               of_part);
      multiply({.out = products_.block(width_, chunk),
                .a = left_factor(of_part),
                .depth = value_columns_},
               error_columns_);
      transform(of_key_columns_.block(width_, chunk), [=, of_carried = products_.data,
                                                       keys = chunk_.key_columns.data]<class P>(
                                                          const P& sum, Index c,
                                                          Index j) NADARAYA_INLINE_LAMBDA {
        const P g = P::load(of_carried + c * chunk + j);
        fma(g, P::load(keys + c * chunk + j), P::load(to + c * step + j)).store(to + c * step + j);
        return fma(g, P::load(shares + c * step + j), sum);
      });
    };
    undo_write(of_state, Base::shares_, of.written, params_.rule.per_channel ? chunk : 0, {});
    add_row_dots(of_state, state, of.kept, 1);
    if (!params_.shape.momentum) return;
    undo_write(of_state.from(width_, 0), Base::momentum_shares_.data(), of.momentum, 0, adding<T>);
    add_row_dots(of_state, state.from(width_, 0), of.from_momentum, 1);
    add_row_dots(of_state.from(width_, 0), state.from(width_, 0), of.momentum + chunk, 0);
  }

  /// With e_t = rate_t (v_t - recalled_t - sum_{j < t} score_tj e_j), from the last token back.
  void undo_errors(const MemoryHead<T>& head, Span tokens) const {
    const Index group = params_.group;
    const Rows<T> of_errors = of_errors_.block(count_, value_columns_);
    for (Index probe = 0; probe < group; ++probe) {
      multiply({.out = of_errors,
                .a = {Base::scores(probe, 0), 1, chunk},
                .depth = count_,
                .rescale = adding<T>},
               of_recalled_.from(probe * chunk, 0));
    }
    for (Index t = count_ - 1; corrects_ && t >= 0; --t) {
      const T of_rate = vectorized<T>(
          [of_errors, t, rate = head.at(params_.rule.rates, tokens.begin + t),
           miss = Base::recalled(group) + t * value_stride_, scores = Base::scores(group, t),
           of_recalled =
               of_recalled_.address(group * chunk + t, 0)]<class P>() NADARAYA_INLINE_LAMBDA {
            P sum(0);
            for (Index c = 0; c < of_errors.columns; c += P::lanes) {
              const P g = P::load(of_errors.row(t) + c);
              sum = fma(g, P::load(miss + c), sum);
              const P back = g * -rate;
              (-back).store(of_errors.row(t) + c);
              back.store(of_recalled + c);
              for (Index j = 0; j < t; ++j)
                fma(P(scores[j]), back, P::load(of_errors.row(j) + c)).store(of_errors.row(j) + c);
            }
            return lane_sum(sum);
          });
      back_.of_rates(head.batch, head.head, tokens.begin + t, 0) = of_rate;
    }
    back_.store_rows(head, head.values, 0, tokens, of_errors, nullptr);
  }

  /// From the gradient of what the probes recalled to those of their scores, their decayed rows and
  /// the first state.
  void undo_reads(const Packed<T>& state, const Packed<T>& of_state) {
    multiply({.out = of_scores_.block(probe_rows_, chunk),
              .a = left_factor(of_recalled_),
              .depth = value_columns_},
             error_columns_);
    for (Index t = 0; corrects_ && t < chunk; ++t)
      *of_scores_.address(params_.group * chunk + t, t) = 0;
    transpose_rows(of_recalled_, probe_rows_, value_columns_, of_recalled_columns_);
    multiply({.out = of_decayed_columns_.block(depth_, probe_rows_),
              .a = left_factor(state),
              .depth = value_columns_},
             of_recalled_columns_);
    for (Index part = 0; part * width_ < depth_; ++part)
      transpose_rows(of_decayed_columns_.from(part * width_, 0), width_, probe_rows_,
                     of_decayed_.from(0, part * key_columns_));

    const auto add_reads = [&](Index first, const Packed<T>& to, Rescale<T> rescale) {
      multiply({.out = to.block(width_, value_columns_),
                .a = {decayed_ + first, 1, stride_},
                .depth = probe_rows_,
                .rescale = rescale},
               of_recalled_);
    };
    if (params_.shape.momentum) {
      transform(of_state.from(width_, 0).block(width_, value_columns_),
                [of_state, kept = Base::momentum_kept_, share = Base::from_momentum_]<class P>(
                    const P& g, Index c, Index column) NADARAYA_INLINE_LAMBDA {
                  return fma(of_state.template load<P>(c, column), P(share[c]), g * kept);
                });
      add_reads(width_, of_state.from(width_, 0), adding<T>);
    }
    Base::add_to_sum(of_state,
                     [&](const Packed<T>& to, Rescale<T> rescale) { add_reads(0, to, rescale); });
  }

  void undo_shares(const MemoryHead<T>& head, Span tokens) const {
    const Recurrence& rule = params_.rule;
    if (!rule.per_channel) chunk_.score(products_.block(probe_rows_, chunk), {rows_, stride_});
    for (Index t = count_ - 1; t >= 0; --t) {
      for (Index probe = 0; probe < params_.group; ++probe)
        undo_probe(probe * chunk + t, stage(t + 1));
      if (corrects_ && !rule.errs_before_forgetting)
        undo_probe(params_.group * chunk + t, stage(t + 1));
      undo_decay(stage(t), stage(t + 1).decay);
      back_.store_decay(head, tokens.begin + t, of_shares().decay, stage(t + 1).decay);
      if (params_.shape.momentum) undo_momentum(head, tokens.begin + t, stage(t));
      if (corrects_ && rule.errs_before_forgetting) undo_probe(params_.group * chunk + t, stage(t));
    }
    const Rows<T> of_keys = of_rows_.from(params_.group * chunk, 0).block(chunk, key_columns_);
    if (!rule.per_channel) {
      multiply<T>({.out = of_rows_.block(probe_rows_, key_columns_),
                   .a = left_factor(of_scores_),
                   .depth = count_,
                   .rescale = adding<T>},
                  {Base::row(params_.group, 0), stride_});
      multiply<T>({.out = of_keys,
                   .a = left_factor(of_scores_).transposed(),
                   .depth = probe_rows_,
                   .rescale = adding<T>},
                  {rows_, stride_});
    }
    transpose_rows(of_key_columns_, width_, chunk, of_decayed_);
    transform(of_keys, [more = of_decayed_]<class P>(const P& g, Index t, Index c)
                           NADARAYA_INLINE_LAMBDA { return g + more.template load<P>(t, c); });
  }

  /// The backward pass of `probe_state`, for one row of one probe. With one gate for all channels,
  /// it leaves the gradient of the plain products in `of_scores_`, and `undo_shares` finishes with
  /// two matrix products.
  void undo_probe(Index row, const Shares& at) const {
    vectorized<T>([at, of = of_shares(), x = rows_ + row * stride_, of_x = of_rows_.address(row, 0),
                   of_decayed = of_decayed_.address(row, 0), of_scores = of_scores_.address(row, 0),
                   products = products_.address(row, 0), keys = chunk_.key_columns.data,
                   of_keys = of_key_columns_.data, width = width_, columns = key_columns_,
                   has_momentum = params_.shape.momentum,
                   per_channel = params_.rule.per_channel]<class P>() NADARAYA_INLINE_LAMBDA {
      const auto add = [](T* to, const P& a, const P& b)
                           NADARAYA_INLINE_LAMBDA { fma(a, b, P::load(to)).store(to); };
      for (Index c = 0; c < columns; c += P::lanes) {
        add(of_x + c, P::load(of_decayed + c), P::load(at.kept + c));
        add(of.kept + c, P::load(of_decayed + c), P::load(x + c));
        if (!has_momentum) continue;
        add(of_x + c, P::load(of_decayed + columns + c), P::load(at.from_momentum + c));
        add(of.from_momentum + c, P::load(of_decayed + columns + c), P::load(x + c));
      }
      for (Index j = 0; !per_channel && j < chunk; j += P::lanes) {
        add(of.written + j, P::load(of_scores + j), P::load(products + j));
        (P::load(of_scores + j) * P::load(at.written + j)).store(of_scores + j);
      }
      for (Index c = 0; per_channel && c < width; ++c) {
        P sum(0);
        for (Index j = 0, i = c * chunk; j < chunk; j += P::lanes, i += P::lanes) {
          const P g = P::load(of_scores + j);
          sum = fma(g * P::load(keys + i), P::load(at.written + i), sum);
          add(of_keys + i, g * x[c], P::load(at.written + i));
          add(of.written + i, g * x[c], P::load(keys + i));
        }
        of_x[c] += lane_sum(sum);
      }
    });
  }

  /// The reverse of m = G m + n, p = G p and u = G u + n0. It leaves the gradient of each
  /// channel's G in `of_shares().decay`.
  void undo_decay(const Shares& before, const T* decay) const {
    vectorized<T>([before, decay, of = of_shares(), columns = key_columns_,
                   channels = channels_]<class P>() NADARAYA_INLINE_LAMBDA {
      P of_first(0);
      for (Index c = 0; c < columns; c += P::lanes) {
        const P kept = P::load(of.kept + c);
        const P from_momentum = P::load(of.from_momentum + c);
        fma(kept, P::load(before.kept + c), from_momentum * P::load(before.from_momentum + c))
            .store(of.decay + c);
        of_first += from_momentum;
        (kept * P::load(decay + c)).store(of.kept + c);
        (from_momentum * P::load(decay + c)).store(of.from_momentum + c);
      }
      of.momentum[chunk] += lane_sum(of_first);
      for (Index c = 0; c < channels; ++c) {
        P sum(0);
        for (Index j = 0, i = c * chunk; j < chunk; j += P::lanes, i += P::lanes) {
          const P g = P::load(of.written + i);
          sum = fma(g, P::load(before.written + i), sum);
          (P::load(of.momentum + j) + g).store(of.momentum + j);
          (g * decay[c]).store(of.written + i);
        }
        of.decay[c] += lane_sum(sum);
      }
    });
  }

  /// The reverse of n = eta n.
  void undo_momentum(const MemoryHead<T>& head, Index token, const Shares& before) const {
    T* const of = of_shares().momentum;
    back_.of_momenta(head.batch, head.head, token, 0) = dot_of(of, before.momentum, chunk + 1);
    set_scaled(of, head.at(params_.rule.momenta, token), of, chunk + 1);
  }

  const MemoryBackward<T>& back_;
  Index key_columns_ = params_.key_columns();
  Index value_columns_ = params_.value_columns();
  Index probe_rows_ = probes_ * chunk;
  Index stage_size_ = channels_ * chunk + 3 * key_columns_ + 2 * chunk;  // of one `Shares`
  T* stages_ = Base::take(chunk + 2, stage_size_).data;  // of the shares, and then their gradients
  Packed<T> of_recalled_ = Base::take(probe_rows_, value_stride_);
  Packed<T> of_errors_ = Base::take(chunk, value_stride_);
  Packed<T> error_columns_ = Base::take(value_columns_, chunk);
  Packed<T> of_recalled_columns_ = Base::take(value_columns_, probe_rows_);
  Packed<T> of_decayed_columns_ = Base::take(depth_, probe_rows_);
  // The part for S0, and from the next line on that for U0.
  Packed<T> of_decayed_ = Base::take(probe_rows_, stride_);
  Packed<T> of_rows_ = Base::take((params_.group + 1) * chunk, stride_);
  Packed<T> of_scores_ = Base::take(probe_rows_, chunk);
  Packed<T> products_ = Base::take(std::max(probe_rows_, width_), chunk);
  Packed<T> of_key_columns_ = Base::take(width_, chunk);
  Index count_ = 0;
  bool is_finite_ = true;
};

}  // namespace nadaraya::detail
