// From a checked call to each kind of result: an output, a `Partial`, or the weights.
#pragma once

#include "nadaraya/detail/call/with_call.hpp"
#include "nadaraya/detail/routes/selected_blocks.hpp"
#include "nadaraya/detail/routes/selected_keys.hpp"
#include "nadaraya/detail/routes/spatial_order.hpp"
#include "nadaraya/detail/routes/weights.hpp"

namespace nadaraya::detail {

/// A result of `width` numbers for each head as a view of [batch, heads, queries, width].
template <bool IsRagged, Data Out>
auto result_view(const Shape& shape, Index width, Out& out, const char* name) {
  const auto view = view_of(out);
  using View = std::remove_const_t<decltype(view)>;
  const Axes& has = view.shape();
  const Index rows = shape.rows;
  const Index batch = IsRagged ? 1 : shape.batch;
  Axes strides = view.strides();
  if (IsRagged && has_no_widths(shape) && has.batch * has.tokens == 0) return View();
  if constexpr (Dense<Out>) {
    require(has.tokens == rows && has.dim == shape.heads * width, shape.call, name, " must be ",
            rows, " x ", shape.heads * width, ", but is ", has.tokens, " x ", has.dim);
    strides = {shape.queries * strides.tokens, width * strides.dim, strides.tokens, strides.dim};
  } else {
    require(has == Axes{batch, shape.heads, shape.queries, width}, shape.call, name, " must be [",
            batch, ", ", shape.heads, ", ", shape.queries, ", ", width, "], but is [", has.batch,
            ", ", has.heads, ", ", has.tokens, ", ", has.dim, "]");
  }

  if (IsRagged) strides.batch = 0;
  return View(view.data(), {shape.batch, shape.heads, shape.queries, width}, strides);
}

template <bool IsRagged, Data Out>
NADARAYA_ONCE auto output_view(const Shape& shape, Index width, Out& out) {
  check_distinct_elements(shape.call, view_of(out));
  return result_view<IsRagged>(shape, width, out, "the output");
}

template <class T>
Normalizer<T>* reserve_normalizers(Call<T>& call) {
  const Shape& shape = call.params.shape;
  return call.workspace.template reserve<Normalizer<T>>(Use::normalizers, shape.rows * shape.heads);
}

template <class K>
inline constexpr bool may_have_reach = HasGeometry<K, SquaredDistance> || HasGeometry<K, Mapped>;

/// Copies one view to another of the same shape and scalar.
inline void copy_queries(std::span<const Sequence> sequences, const AnyView& from,
                         const AnyView& to) {
  for (const Sequence& sequence : sequences) {
    for (Index query = sequence.queries.begin; query < sequence.queries.end; ++query) {
      for (Index i = 0; i < to.shape.heads * to.shape.dim; ++i) {
        const Index head = i / to.shape.dim;
        std::memcpy(to.address(sequence.batch, head, query, i % to.shape.dim),
                    from.address(sequence.batch, head, query, i % to.shape.dim),
                    static_cast<std::size_t>(to.element_bytes));
      }
    }
  }
}

/// The code that a call's options may need. The rest is not compiled.
struct Needs {
  bool selected_keys;
  bool selected_blocks;
  bool scattered_keys;
  bool spatial_order;
  bool linear_time;
  bool key_totals;
  bool fast_summation;

  [[nodiscard]] constexpr Needs in_backward() const {
    return {selected_keys, selected_blocks, false, spatial_order, false, false, fast_summation};
  }
};

template <class... Options>
inline constexpr Needs needs_of{is_among<SelectedKeys, Options...>,
                                is_among<SelectedBlocks, Options...>,
                                (PairTable<OptionType<Options>> || ...),
                                (may_have_reach<OptionType<Options>> || ...),
                                (HasFeatureMap<OptionType<Options>> || ...),
                                is_among<KeyTotals, Options...>,
                                is_among<Tolerance, Options...>};

template <Needs needs, class T>
void run_exact_route(Call<T>& call, Results<T>& results) {
  if constexpr (needs.selected_keys) {
    if (call.route == Route::selected_keys)
      return run_on_selected_keys(call.params, *call.settings.selected, call.workspace, results);
  }
  if constexpr (needs.selected_blocks) {
    if (call.route == Route::selected_blocks)
      return run_on_selected_blocks(call.params, *call.settings.selected, call.workspace, results);
  }
  if constexpr (needs.scattered_keys) {
    if (call.route == Route::scattered_keys)
      return run_on_scattered_keys(call.params, call.workspace, results);
  }
  if constexpr (needs.linear_time) {
    if (call.route == Route::linear_time)
      return run_in_linear_time(call.params, call.features, call.workspace, results);
  }
  if constexpr (needs.spatial_order) {
    if (call.route == Route::spatial_order)
      return run_in_spatial_order(call.params, call.workspace, results);
  }
  const KeyTotals* const totals = call.settings.key_totals;
  if (totals != nullptr) results.normalizers = reserve_normalizers(call);
  const Schedule<T> schedule(call.params, call.workspace);
  run_tiles(schedule, results);
  if constexpr (needs.key_totals) {
    if (totals != nullptr) write_key_totals(schedule, results.normalizers, target_of(*totals));
  }
}

/// Offers each sequence to fast summation, and calls `rest()` if any is declined. The call then has
/// only those, on their exact route.
template <class T, class Rest>
void sum_fast(Call<T>& call, const Results<T>* results, const Rest& rest) {
  const FastSummation<T> fast = std::exchange(call.summation, {});
  const std::span<Sequence> all = call.params.sequences;
  auto declined = all.begin();
  for (Sequence& sequence : all) {
    if (!fast.try_sequence(fast, call.params, sequence, results)) std::swap(sequence, *declined++);
  }
  call.params.sequences = {all.begin(), declined};
  call.take_route(Function::smooth);
  if (declined != all.begin()) rest();
  call.params.sequences = all;
}

template <Needs needs, class T>
void run_route(Call<T>& call, Results<T>& results) {
  if constexpr (needs.fast_summation) {
    if (call.route == Route::fast_summation)
      return sum_fast(call, &results, [&] { run_exact_route<needs>(call, results); });
  }
  run_exact_route<needs>(call, results);
}

/// Whether any input of the call may lie there.
template <class T, class Keys>
NADARAYA_ONCE bool may_read(const Call<T>& call, [[maybe_unused]] const Keys& keys,
                            const Footprint& place) {
  if constexpr (requires { keys.overlaps(place.bytes); }) {
    if (keys.overlaps(place.bytes)) return true;
  }
  return may_overlap(footprint_of(call.params.queries.view), place) ||
         call.settings.may_read(place);
}

/// An output that may lie in an input is written to the workspace first.
template <Needs needs, class T, class Keys>
NADARAYA_ONCE void run_into(Call<T>& call, const Keys& keys, Results<T> results) {
  const AnyView out = results.out;
  if constexpr (needs.key_totals) {
    const KeyTotals* const totals = call.settings.key_totals;
    require(totals == nullptr || !(may_overlap(target_of(*totals), out) ||
                                   may_overlap(target_of(*totals), results.log_weights)),
            call.params.shape.call, "KeyTotals overlaps the output");
  }
  const bool staged = may_read(call, keys, footprint_of(out));
  if (staged) {
    const Axes& size = out.shape;
    const Index row = size.heads * size.dim;
    results.out.data = call.workspace.template reserve<std::byte>(
        Use::staged_output, call.params.shape.rows * row * out.element_bytes);
    results.out.strides = {Ragged<Keys> ? 0 : size.tokens * row, size.dim, row, 1};
  }
  run_route<needs>(call, results);
  if (staged) copy_queries(call.params.sequences, results.out, out);
}

/// The structs below are the bodies of `with_call`. As lambdas they would be compiled again for
/// each list of options.
template <Needs needs, class Out>
struct FillResult {
  Out& out;
  bool is_new = false;

  template <class T, class Keys>
  void operator()(Call<T>& call, const Keys& keys) const {
    const Shape& shape = call.params.shape;
    if constexpr (std::same_as<Out, Matrix<ScalarOf<Out>>>) {
      if (is_new) out.resize(shape.rows, shape.heads * shape.value_dim);
    }
    Results<T> results;
    results.write_to(output_view<Ragged<Keys>>(shape, shape.value_dim, out));
    run_into<needs>(call, keys, results);
  }
};

/// A `Partial`, or two maps with the names of its members.
template <Needs needs, class T, class Keys, class Part>
NADARAYA_ONCE void fill_partial(Call<T>& call, const Keys& keys, Part& part) {
  const Shape& shape = call.params.shape;
  Results<T> results;
  results.write_to(output_view<Ragged<Keys>>(shape, shape.value_dim, part.out));
  results.log_weights = output_view<Ragged<Keys>>(shape, 1, part.log_weight);
  require(!may_read(call, keys, footprint_of(results.log_weights)), shape.call,
          "the log_weight of the output is also an input");
  run_into<needs>(call, keys, results);
}

template <class T>
void note_origin(const Call<T>& call, PartOrigin& origin) {
  const Dropout* const dropout = call.settings.dropout;
  origin.dropout_seeds.clear();
  if (call.params.dropout && !dropout->first_key && call.params.shape.keys > 0)
    origin.dropout_seeds.push_back(dropout->seed);
  // A sink of -inf is none, and leaves its head to the other part.
  const Sinks* const sinks = call.params.normalization.sinks;
  origin.has_sinks = sinks != nullptr;
  for (Index i = 0; origin.has_sinks && i < sinks->size(); ++i)
    origin.has_sinks = is_finite((*sinks)[i]);
}

/// A part of another shape is replaced only at the end, since it may be an input.
template <Needs needs, class T>
struct ResizeAndFill {
  Partial<T>& part;

  template <class Keys>
  void operator()(Call<T>& call, const Keys& keys) const {
    const Shape& shape = call.params.shape;
    const Index columns = shape.heads * shape.value_dim;
    const bool fits = part.out.rows() == shape.rows && part.out.cols() == columns &&
                      part.log_weight.rows() == shape.rows && part.log_weight.cols() == shape.heads;
    Partial<T> fresh;
    if (!fits) fresh = {Matrix<T>(shape.rows, columns), Matrix<T>(shape.rows, shape.heads)};
    fill_partial<needs>(call, keys, fits ? part : fresh);
    if (!fits) part = std::move(fresh);
    note_origin(call, part.origin);
  }
};

template <Function function, class T>
NADARAYA_ONCE Matrix<T> make_weights(Call<T>& call) {
  Shape& shape = call.params.shape;
  shape.value_dim = 0;
  const Index rows = shape.rows * shape.heads;
  checked_product(shape.call, {rows, shape.keys});
  const Schedule<T> schedule(call.params, call.workspace);
  Matrix<T> out = Matrix<T>::Constant(rows, shape.keys,
                                      function == Function::weights ? 0 : minus_infinity<T>());
  if constexpr (function == Function::weights) {
    Results<T> results;
    results.normalizers = reserve_normalizers(call);
    run_tiles(schedule, results);
    write_scores(schedule, results.normalizers, out.data());
    for (Index row = 0; row < rows; ++row) {
      const Index item = row / shape.queries / shape.heads;
      const Index head = row / shape.queries % shape.heads;
      if (results.normalizers[(item * shape.queries + row % shape.queries) * shape.heads + head]
              .is_empty)
        out.row(row).setConstant(static_cast<T>(call.params.normalization.fill));
    }
    if (call.settings.key_totals != nullptr)
      write_key_totals(schedule, results.normalizers, target_of(*call.settings.key_totals));
  } else {
    write_scores<T>(schedule, nullptr, out.data());
  }
  return out;
}

template <Function function, class T>
struct FillWeights {
  Matrix<T>& out;

  void operator()(Call<T>& call, const auto& /*keys*/) const { out = make_weights<function>(call); }
};

template <Function function, class Out, class Query, class Keys, class... Options>
void write_result(const char* name, Out&& out, const Heads<const Query>& queries, const Keys& keys,
                  Options&&... options) {
  constexpr bool can_take =
      Writable<Out> && Real<ScalarOf<Out>> && std::same_as<SumType<ScalarOf<Out>>, SumType<Query>>;
  static_assert(can_take,
                "nadaraya: the output is a writable matrix, block, map or Heads view, of double "
                "only if the queries are");
  if constexpr (can_take)
    with_call<function>(name, queries, keys,
                        FillResult<needs_of<Options...>, std::remove_reference_t<Out>>{out},
                        options...);
}

template <Function function, class Query, class Keys, class... Options>
Matrix<Query> new_result(const char* name, const Heads<const Query>& queries, const Keys& keys,
                         Options&&... options) {
  Matrix<Query> out;
  with_call<function>(name, queries, keys,
                      FillResult<needs_of<Options...>, Matrix<Query>>{out, true}, options...);
  return out;
}

template <class T, class Query, class Keys, class... Options>
void write_partial(const char* name, Partial<T>& part, const Heads<const Query>& queries,
                   const Keys& keys, Options&&... options) {
  constexpr bool can_take = std::same_as<T, SumType<Query>>;
  static_assert(can_take, "nadaraya: a Partial is of double for double queries, and else of float");
  if constexpr (can_take)
    with_call<Function::partial>(name, queries, keys, ResizeAndFill<needs_of<Options...>, T>{part},
                                 options...);
}

template <Function function, class Query, class Keys, class... Options>
Matrix<SumType<Query>> new_weights(const char* name, const Heads<const Query>& queries,
                                   const Keys& keys, Options&&... options) {
  Matrix<SumType<Query>> out;
  with_call<function>(name, queries, keys, FillWeights<function, SumType<Query>>{out}, options...);
  return out;
}

}  // namespace nadaraya::detail
