// One head of a memory call: its inputs, its state, and the step form.
#pragma once

#include "nadaraya/detail/adapters/features.hpp"
#include "nadaraya/detail/backward/arrays.hpp"
#include "nadaraya/detail/engine/params.hpp"
#include "nadaraya/linear/detail/feature_scales.hpp"
#include "nadaraya/linear/detail/recurrence.hpp"
#include "nadaraya/linear/detail/row_steps.hpp"
#include "nadaraya/linear/memory_state.hpp"
#include "nadaraya/masks/lengths.hpp"

namespace nadaraya::detail {

template <class T>
struct MemoryParams {
  Recurrence rule;
  MemoryOptions shape;
  Index group = 1;  // the query heads that read each head of the state
  const Segments* segments = nullptr;
  std::array<AnyView, 3> data = {};  // the queries, keys and values
  std::array<PackFunction<T>, 3> pack = {};
  AnyView out = {};
  void (*unpack)(const Quotients<T>&, Index, Index, const StoredRows&) = nullptr;
  FeatureMap<T> features = {};
  std::optional<double> unit_epsilon = {};
  double scale = 1;
  AnyExecutor executor = {};

  [[nodiscard]] Index key_columns() const { return round_up(shape.key_dim, line<T>); }
  [[nodiscard]] Index value_columns() const {
    return round_up(shape.value_dim + (shape.normalized ? 1 : 0), line<T>);
  }
  [[nodiscard]] Index state_rows() const { return shape.key_dim * (shape.momentum ? 2 : 1); }

  /// Whether the state uses feature_scales.hpp. With an epsilon, tiny features do not matter.
  [[nodiscard]] bool has_scales() const {
    return shape.normalized && shape.epsilon == 0 && features.apply_logs != nullptr;
  }
};

/// The inputs of one step, in the room after the state.
template <class T>
struct MemoryStep {
  T* scratch;  // a row of the state
  T* value;
  T* key;
  T* decay;
  T* probe;  // as long as two keys
  T eta;
  T* rescale = nullptr;  // e^(m - m') for each row, if a scale is in use

  [[nodiscard]] T rescale_of(Index c) const { return rescale != nullptr ? rescale[c] : 1; }
};

template <class T>
struct MemoryHead {
  enum Part : std::size_t { queries, keys, values };

  const MemoryParams<T>& params;
  Index batch;  // of the data
  Index head;
  Span sequence;  // its tokens
  Packed<T> state;
  Span whole = sequence;  // all its tokens in the call

  [[nodiscard]] Index width() const { return params.shape.key_dim; }
  [[nodiscard]] Packed<T> momentum() const { return state.from(width(), 0); }
  [[nodiscard]] T* scales() const { return state.address(params.state_rows(), 0); }

  /// Whether these features are in range and all scales of the state are 0; see feature_scales.hpp.
  [[nodiscard]] bool needs_no_scales(const Rows<T>& features) const {
    return !params.has_scales() ||
           (are_in_range(features, width()) &&
            std::all_of(scales(), scales() + width(), [](T scale) { return scale == 0; }));
  }

  /// Copies rows of the input unchanged. `member` counts the query heads of the group.
  void copy(Part part, Index member, Span tokens, T* to, Index stride) const {
    // Where the data has fewer heads than the state, each serves several neighbours.
    const Index own = head * params.data[part].shape.heads / params.shape.heads;
    params.pack[part](
        rows_of(params.data[part], batch, part == queries ? own + member : own, tokens.begin),
        tokens.size(), params.data[part].shape.dim, {to, stride}, {});
  }

  /// Copies rows, and prepares them. Queries and keys are normed and mapped, and queries scaled.
  /// Values get a last column of 1 for z.
  void load(Part part, Index member, Span tokens, T* to, Index stride) const {
    const Index columns = params.data[part].shape.dim;
    copy(part, member, tokens, to, stride);
    const Rows<T> rows{to, stride, tokens.size(),
                       part == values ? params.value_columns() : params.key_columns()};
    if (part != values && params.unit_epsilon)
      normalize_rows(rows, static_cast<T>(*params.unit_epsilon));
    if (part != values && params.features.apply != nullptr)
      params.features.apply(params.features.self, rows, columns);
    if (part == queries && params.scale != 1) multiply_scores(rows, static_cast<T>(params.scale));
    for (Index row = 0; row < rows.rows && columns < rows.columns; ++row) {
      std::fill(rows.row(row) + columns, rows.row(row) + rows.columns, T{0});
      if (part == values && params.shape.normalized) rows.row(row)[columns] = 1;
    }
  }

  void load_logs(Part part, Index member, Index token, T* to) const {
    const Rows<T> row{to, 0, 1, params.key_columns()};
    copy(part, member, {token, token + 1}, to, 0);
    if (params.unit_epsilon) normalize_rows(row, static_cast<T>(*params.unit_epsilon));
    map_rows(params.features.in_logs(), row, width());
  }

  /// `load` for one query, with the scales of the state.
  void load_query(Index member, Index token, T* to) const {
    load(queries, member, {token, token + 1}, to, 0);
    if (params.scale == 0 || needs_no_scales({to, 0, 1})) return;
    load_logs(queries, member, token, to);
    scale_query(to, scales(), width());
  }

  /// A gate that has a number for each channel, with zeros after them.
  void load_channels(const AnyView& gate, Index token, T* to) const {
    gate.visit(gate.address(batch, head, token), [&]<class S>(const S* numbers) {
      if constexpr (std::same_as<S, T>) {
        if (gate.strides.dim == 1) return void(std::copy_n(numbers, width(), to));
      }
      for (Index c = 0; c < width(); ++c) to[c] = convert<T>(numbers[c * gate.strides.dim]);
    });
    std::fill(to + width(), to + params.key_columns(), T{0});
  }

  /// G for each channel.
  void load_decay(Index token, T* to) const {
    const Recurrence& rule = params.rule;
    if (!rule.per_channel) {
      std::fill_n(to, params.key_columns(), static_cast<T>(rule.decay(batch, head, token, 0)));
      return;
    }
    load_channels(rule.gates, token, to);
    if (rule.form != Recurrence::Form::log) return;
    transform(Rows<T>{to, 0, 1, params.key_columns()},
              [](const auto& gate, Index, Index)
                  NADARAYA_INLINE_LAMBDA { return relative_weight(gate); });
  }

  [[nodiscard]] T at(const AnyView& gate, Index token) const {
    return gate.empty() ? 0 : static_cast<T>(gate.get(batch, head, token, 0));
  }

  /// Writes rows of the output. A normalised output with no weight at all is 0.
  void store(Index member, Span tokens, T* sums, Index stride) const {
    T* const divisors = sums + params.shape.value_dim;
    for (Index i = 0; i < tokens.size() && params.shape.normalized; ++i) {
      T& divisor = divisors[i * stride];
      divisor += static_cast<T>(params.shape.epsilon);
      if (divisor == 0) divisor = plus_infinity<T>();
    }
    params.unpack(params.shape.normalized ? Quotients<T>{sums, stride, divisors, stride}
                                          : Quotients<T>{sums, stride, &one<T>, 0},
                  tokens.size(), params.shape.value_dim,
                  rows_of(params.out, batch, head * params.group + member, tokens.begin));
  }

  /// Writes one token's outputs from the state. `scratch` holds two rows of the state and a query.
  void read(Index token, T* scratch, Index first_member = 0) const {
    T* const query = scratch + 2 * state.row_stride;
    for (Index member = first_member; member < params.group; ++member) {
      load_query(member, token, query);
      recall_row(query, state, width(), params.value_columns(), scratch);
      store(member, {token, token + 1}, scratch, 0);
    }
  }

  /// Loads one token's key, value and gates. If scales are in use, it moves them and U to their
  /// values after the token, and puts the same change for S into the decay.
  MemoryStep<T> load_step(Index token) const {
    const Index columns = params.key_columns();
    T* const scratch = scales() + columns;
    T* const key = scratch + 2 * state.row_stride;
    MemoryStep<T> in{scratch,       scratch + state.row_stride, key,
                     key + columns, key + 2 * columns,          at(params.rule.momenta, token)};
    load(Part::keys, 0, {token, token + 1}, key, 0);
    load(values, 0, {token, token + 1}, in.value, 0);
    load_decay(token, in.decay);
    if (needs_no_scales({key, 0, 1})) return in;
    in.rescale = key + 4 * columns;
    load_logs(Part::keys, 0, token, key);
    for (Index c = 0; c < width(); ++c) rescale_row(token, c, in);
    return in;
  }

  /// Finds the next scale of row c, and applies it to the key, the decay and U.
  void rescale_row(Index token, Index c, const MemoryStep<T>& in) const {
    const Index columns = params.shape.value_dim + 1;
    const auto largest = [&](Index row) {
      return as_array(state.address(row, 0), columns).abs().maxCoeff();
    };
    const auto times = [](double a, double b) { return a == 0 || b == 0 ? 0 : a * b; };
    const double decay = params.rule.decay(batch, head, token, params.rule.per_channel ? c : 0);
    const double of_s = times(std::abs(decay), largest(c));
    const double of_u = params.shape.momentum ? times(in.eta, largest(width() + c)) : 0;
    const bool writes = params.rule.rates.empty() || at(params.rule.rates, token) != 0;
    const T next =
        next_scale(scales()[c], std::max(of_s, of_u), writes ? in.key[c] : minus_infinity<T>());
    const double rescale = std::exp(double{std::exchange(scales()[c], next)} - next);
    // A factor can overflow only where it is about to meet a gate of 0.
    const auto bounded = [](double x) {
      return static_cast<T>(
          std::clamp<double>(x, std::numeric_limits<T>::lowest(), std::numeric_limits<T>::max()));
    };
    in.rescale[c] = bounded(rescale);
    in.decay[c] = bounded(times(decay, rescale));
    in.key[c] = bounded(std::exp(double{in.key[c]} - next));
    if (params.shape.momentum)
      set_scaled(momentum().address(c, 0), in.rescale[c], momentum().address(c, 0), columns);
  }

  /// Zeroes what a gate of 0 forgets. Multiplying by 0 would keep a NaN.
  void clear_forgotten(const MemoryStep<T>& in) const {
    if (in.eta == 0) std::fill(momentum().data, scales(), T{0});
    if (!params.rule.per_channel && in.rescale == nullptr && in.decay[0] != 0) return;
    for (Index c = 0; c < width(); ++c) {
      if (in.decay[c] == 0) std::fill_n(state.address(c, 0), state.row_stride, T{0});
    }
  }

  /// Loads a and b of a `GeneralDelta` into the step's probe, and e = a S into its scratch.
  void load_erasure(Index token, const MemoryStep<T>& in) const {
    load_channels(params.rule.general[0], token, in.probe);
    load_channels(params.rule.general[1], token, in.probe + params.key_columns());
    recall_row(in.probe, state, width(), params.value_columns(), in.scratch);
  }

  /// Asks for the rows of a later token. Each lies in another page, where the processor would not
  /// look by itself.
  void prefetch(Index token) const {
    const auto ask = [&](const AnyView& view) {
      if (view.empty() || view.strides.dim != 1 || token >= whole.end) return;
      const std::byte* const row =
          view.address(batch, head * view.shape.heads / params.shape.heads, token);
      for (Index byte = 0; byte < view.shape.dim * view.element_bytes + 63; byte += 64)
        prefetch_line<true>(row, byte);
    };
    for (const AnyView& view : params.data) ask(view);
    for (const AnyView& view : params.rule.general) ask(view);
    ask(params.rule.gates);
    ask(params.out);
  }

  /// The first query head reads the state as it is written.
  void step_generally(Index token) const {
    prefetch(token + 8);
    const MemoryStep<T> in = load_step(token);
    load_erasure(token, in);
    clear_forgotten(in);
    T* const query = in.probe;
    if (params.group > 0) load_query(0, token, query);
    erase_write_and_read<T>({state.data, state.row_stride, width(), params.value_columns()},
                            {in.decay, in.probe + params.key_columns(), in.key, query}, in.scratch,
                            in.value);
    if (params.group > 0) store(0, {token, token + 1}, in.scratch, 0);
    read(token, in.scratch, 1);
  }

  void step(Index token) const {
    const Recurrence& rule = params.rule;
    if (rule.is_general()) return step_generally(token);
    const Index columns = params.value_columns();
    const MemoryStep<T> in = load_step(token);
    T* const scratch = in.scratch;
    T* const error = in.value;
    T* const key = in.key;
    T* const decay = in.decay;
    const T eta = in.eta;
    const T rate = at(rule.rates, token);
    if (!rule.errs_before_forgetting) clear_forgotten(in);
    if (!rule.rates.empty() && rate == 0) {
      std::fill_n(key, width(), T{0});
      std::fill_n(error, columns, T{0});
    } else if (!rule.rates.empty()) {
      const Index rows = params.state_rows();
      for (Index c = 0; c < width(); ++c) in.probe[c] = key[c] * decay[c];
      for (Index c = width(); c < rows; ++c) in.probe[c] = key[c - width()] * eta;
      recall_row(rule.errs_before_forgetting ? key : in.probe, state,
                 rule.errs_before_forgetting ? width() : rows, columns, scratch);
      transform(Rows<T>{error, 0, 1, columns},
                [=]<class P>(const P& value, Index, Index column)
                    NADARAYA_INLINE_LAMBDA { return (value - P::load(scratch + column)) * rate; });
    }
    if (rule.errs_before_forgetting) clear_forgotten(in);
    const Rows<T> matrix{state.data, state.row_stride, width(), columns};
    const auto written =
        [=]<class P>(const P& kept, Index row, Index column)
            NADARAYA_INLINE_LAMBDA { return fma(P::load(error + column), P(key[row]), kept); };
    if (params.shape.momentum) {
      const Rows<T> surprise{momentum().data, state.row_stride, width(), columns};
      transform(surprise, [=](const auto& u, Index row, Index column)
                              NADARAYA_INLINE_LAMBDA { return written(u * eta, row, column); });
      transform(matrix, [=]<class P>(const P& s, Index row, Index column) NADARAYA_INLINE_LAMBDA {
        return fma(s, P(decay[row]), P::load(surprise.row(row) + column));
      });
    } else {
      transform(matrix, [=](const auto& s, Index row, Index column) NADARAYA_INLINE_LAMBDA {
        return written(s * decay[row], row, column);
      });
    }
    read(token, scratch);
  }
};

}  // namespace nadaraya::detail
