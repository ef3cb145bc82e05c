// From a checked call to its gradients.
#pragma once

#include "nadaraya/core/gradients.hpp"
#include "nadaraya/detail/backward/kernel.hpp"
#include "nadaraya/detail/backward/modifier.hpp"
#include "nadaraya/detail/backward/tasks.hpp"
#include "nadaraya/detail/call/gradient_routes.hpp"
#include "nadaraya/detail/routes/linear_gradients.hpp"

namespace nadaraya::detail {

template <class T>
class GradientCall;

/// What the backward pass reads of a call's options. It is a visitor of them.
template <class T>
struct GradientOptions {
  // The routes that the call may take.
  void (*run_forward)(Call<T>&, Results<T>&);
  std::span<Sequence> (*run_backward)(Call<T>&, const BackwardParams<T>&, std::vector<double>&);
  void (*bind_summation)(Call<T>&, const void* kernel) = nullptr;

  Wanted wanted = {};
  const Partial<T>* saved = nullptr;
  std::vector<ModifierBackward<T>> modifiers = {};
  const void* kernel = nullptr;
  void (*run)(GradientCall<T>&, const void* kernel) = nullptr;

  template <class X>
  NADARAYA_ONCE void operator()([[maybe_unused]] const X& option) {
    if constexpr (std::same_as<X, Wanted>) {
      wanted = {wanted.kernel || option.kernel, wanted.modifiers || option.modifiers,
                wanted.sinks || option.sinks};
    } else if constexpr (std::same_as<X, Partial<T>>) {
      saved = &option;
    } else if constexpr (Modifier<X, T>) {
      modifiers.push_back(bind_modifier_backward<T>(option));
    } else if constexpr (Kernel<X, T>) {
      kernel = &option;
      run = [](GradientCall<T>& call, const void* self) { call.run(*static_cast<const X*>(self)); };
    }
  }
};

template <class T>
class GradientCall {
 public:
  template <class G>
  NADARAYA_ONCE GradientCall(Call<T>& call, const GradientOptions<T>& options, const G& gradient,
                             const Matrix<T>* of_log_weight, Gradients<T>& result)
      : call_(call), shape_(call.params.shape), result_(result), options_(options) {
    back_.gradient =
        result_view<false>(shape_, shape_.value_dim, gradient, "the output's gradient");
    if (of_log_weight == nullptr) return;
    back_.of_log_weights =
        result_view<false>(shape_, 1, *of_log_weight, "the gradient of log_weight").data();
  }

  GradientCall(const GradientCall&) = delete;
  GradientCall& operator=(const GradientCall&) = delete;
  NADARAYA_ONCE ~GradientCall() = default;

  template <class K>
  void run(const K& kernel) {
    if constexpr (HasFeatureMap<K>) {
      if (choose_route<true>(Function::backward, call_.params, call_.settings) ==
          Route::linear_time)
        return run_linear(bind_features<T>(kernel, shape_), bind_features_backward<T, K>());
    }
    if constexpr (maps_inputs<K>) {
      run_mapped(kernel);
    } else {
      prepare();
      run_with(kernel);
    }
  }

 private:
  template <class K>
  void run_mapped(const K& kernel) {
    PlainRows<T> rows(call_.params);
    const auto finite = [](T x) { return is_finite(x) ? x : 0; };
    const Matrix<T> queries = rows.queries.unaryExpr(finite);
    const Matrix<T> keys = rows.keys.unaryExpr(finite);
    const auto rest = without_maps(kernel, shape_, rows.queries, rows.keys);
    rows.serve(call_.params);
    Matrix<T> of_queries = Matrix<T>::Zero(queries.rows(), rows.queries.cols());
    Matrix<T> of_keys = Matrix<T>::Zero(keys.rows(), rows.keys.cols());
    prepare();
    const Heads<T> to_queries = std::exchange(back_.of_queries, rows.view_queries(of_queries));
    const Heads<T> to_keys = std::exchange(back_.of_keys, rows.view_keys(of_keys));
    run_with(rest);
    backward_maps(kernel, rest, queries, keys, of_queries, of_keys);
    copy_rows_to(of_queries, to_queries);
    copy_rows_to(of_keys, to_keys);
  }

  NADARAYA_ONCE Heads<T> zeros(Matrix<T>& matrix, Index count, Index tokens, Index width) const {
    matrix.resize(shape_.batch * tokens, count * width);
    clear_in_parallel(matrix, call_.params.executor);
    return {matrix.data(),
            {shape_.batch, count, tokens, width},
            {tokens * count * width, width, count * width, 1}};
  }

  /// The last checks, and then the first change to the result.
  NADARAYA_ONCE void prepare() {
    if (options_.saved != nullptr) {
      back_.out =
          result_view<false>(shape_, shape_.value_dim, options_.saved->out, "the saved out");
      result_view<false>(shape_, 1, options_.saved->log_weight, "the saved log_weight");
    }
    back_.of_queries = zeros(result_.queries, shape_.heads, shape_.queries, shape_.query_dim);
    back_.of_keys = zeros(result_.keys, shape_.kv_heads, shape_.keys, shape_.key_dim);
    back_.of_values = zeros(result_.values, shape_.kv_heads, shape_.keys, shape_.value_dim);
    result_.kernel.resize(0);
    result_.modifiers.resize(options_.wanted.modifiers ? options_.modifiers.size() : 0);
    result_.sinks.resize(0);
    if (!call_.params.normalization.divides) back_.out = {};
  }

  NADARAYA_ONCE void copy_rows_to(const Matrix<T>& rows, const Heads<T>& to) const {
    const Axes& n = to.shape();
    const Index count = n.batch * n.heads * n.tokens;
    require(rows.rows() == std::max<Index>(1, count) && rows.cols() == n.dim, shape_.call,
            "a map's gradient must have the shape of its rows");
    for (Index i = 0; i < count && n.dim > 0; ++i)
      std::copy_n(&rows(i, 0), n.dim,
                  &to(i / n.tokens / n.heads, i / n.tokens % n.heads, i % n.tokens, 0));
  }

  template <class K>
  void run_with(const K& kernel) {
    call_.params.kernel = bind_kernel<T, true>(kernel, call_.params.shape);
    if (options_.bind_summation != nullptr) options_.bind_summation(call_, options_.kernel);
    call_.take_route(Function::backward);
    back_.kernel = bind_kernel_backward<T>(kernel);
    run_bound();
  }

  void run_bound();
  void add_on_all_tiles(std::span<Sequence> sequences, std::vector<double>& parameters);

  NADARAYA_ONCE void run_linear(const FeatureMap<T>& map, const Unmaps<T>& unmap) {
    prepare();
    recall_forward([&](const Results<T>& results) {
      run_in_linear_time(call_.params, map, call_.workspace, results);
    });
    run_linear_gradients(call_.params, back_, map, unmap, call_.workspace);
    add_sinks();
  }

  /// A saved log weight is the largest score plus the log of a total, rounded once. Beside a large
  /// score, as under a bias of -1e9, that rounding swallows the total.
  static bool has_its_digits(const Matrix<T>& log_weights) {
    return std::none_of(log_weights.data(), log_weights.data() + log_weights.size(),
                        [](T x) { return is_finite(x) && std::abs(x) > 64; });
  }

  /// The output and the normalizers, from what was saved or else by a forward pass.
  void recall_forward(Callback<const Results<T>&> forward) {
    back_.dots = call_.workspace.template reserve<T>(Use::row_dots,
                                                     shape_.batch * shape_.queries * shape_.heads);
    if (!call_.params.normalization.divides) return;
    Results<T> results;
    back_.normalizers = results.normalizers = reserve_normalizers(call_);
    if (options_.saved == nullptr || !has_its_digits(options_.saved->log_weight)) {
      results.write_to(zeros(out_, shape_.heads, shape_.queries, shape_.value_dim));
      back_.out = result_view<false>(shape_, shape_.value_dim, out_, "");
      return forward(results);
    }
    for (Index i = 0; i < options_.saved->log_weight.size(); ++i) {
      const T log_weight = options_.saved->log_weight.data()[i];
      const bool is_empty = is_minus_infinity(log_weight);
      results.normalizers[i] = is_empty ? Normalizer<T>{0, 1, true}
                               : call_.params.is_logarithmic()
                                   ? Normalizer<T>{log_weight, 1, false}
                                   : Normalizer<T>{0, std::exp(log_weight), false};
    }
  }

  /// Skipping light keys needs the normalised result, also of a call that is not normalised.
  void find_means() {
    Params<T>& params = call_.params;
    if (!params.skips_by_reach || params.kernel.reach.is_compact) return;
    back_.means = back_.out;
    back_.normalizers_of_means = back_.normalizers;
    if (params.normalization.divides) return;
    const Normalization given = std::exchange(params.normalization, {});
    Results<T> results;
    back_.normalizers_of_means = results.normalizers = reserve_normalizers(call_);
    results.write_to(zeros(out_, shape_.heads, shape_.queries, shape_.value_dim));
    back_.means = result_view<false>(shape_, shape_.value_dim, out_, "");
    options_.run_forward(call_, results);
    params.normalization = given;
  }

  /// A sink is a key with a value of 0.
  void add_sinks() {
    if (!options_.wanted.sinks || call_.params.normalization.sinks == nullptr) return;
    const Sinks& sinks = *call_.params.normalization.sinks;
    std::vector<double> sums(static_cast<std::size_t>(sinks.size()));
    for (Index i = 0;
         back_.normalizers != nullptr && i < shape_.batch * shape_.queries * shape_.heads; ++i) {
      const Index which = i % shape_.heads % sinks.size();
      const Normalizer<T>& by = back_.normalizers[i];
      // A sink that dwarfs all keys makes the divisor overflow.
      const double share =
          is_minus_infinity(-by.divisor) ? 1 : std::exp(sinks[which] - by.shift) / by.divisor;
      if (back_.dots[i] != 0) sums[static_cast<std::size_t>(which)] -= share * back_.dots[i];
    }
    result_.sinks = Eigen::VectorX<DoubleFor<T>>::Map(sums.data(), sinks.size()).template cast<T>();
  }

  Call<T>& call_;
  Shape shape_;
  Gradients<T>& result_;
  GradientOptions<T> options_;
  BackwardParams<T> back_;
  Matrix<T> out_;
};

/// The one entry to the backward pass on tiles. It depends on nothing but the precision.
template <class T>
NADARAYA_ONCE void GradientCall<T>::run_bound() {
  back_.modifiers = options_.modifiers;
  back_.wanted = options_.wanted;
  const bool may_sum_fast = call_.route == Route::fast_summation;
  const FastSummation<T> fast = call_.summation;
  recall_forward([&](Results<T> results) { options_.run_forward(call_, results); });
  std::vector<double> parameters(
      static_cast<std::size_t>(back_.parameters_before(back_.modifiers.size())));
  // The routes that fill this take no other modifier.
  const std::optional<AnyView>& bias = call_.params.key_bias;
  std::vector<double> of_key_bias;
  if (bias && options_.wanted.modifiers && options_.modifiers.size() == 1) {
    of_key_bias.resize(
        static_cast<std::size_t>(bias->shape.batch * bias->shape.heads * bias->shape.dim));
    back_.of_key_bias = of_key_bias.data();
  }
  if (may_sum_fast) add_summed_gradients(call_, fast, back_, parameters.data());
  find_means();
  add_on_all_tiles(options_.run_backward(call_, back_, parameters), parameters);
  if (!of_key_bias.empty())
    add_array(result_.modifiers[0].data(), of_key_bias.data(), std::ssize(of_key_bias));
  const auto part = [&](Index first, Index rows, Index columns) -> Matrix<T> {
    return Matrix<DoubleFor<T>>::Map(parameters.data() + first, rows, columns).template cast<T>();
  };
  if (options_.wanted.kernel) result_.kernel = part(0, back_.kernel.parameter_count, 1);
  for (std::size_t i = 0; options_.wanted.modifiers && i < options_.modifiers.size(); ++i) {
    if (options_.modifiers[i].add_to_table != nullptr) continue;
    result_.modifiers[i] = part(back_.parameters_before(i), options_.modifiers[i].parameter_rows,
                                options_.modifiers[i].parameter_columns);
  }
  add_sinks();
}

template <class T>
void GradientCall<T>::add_on_all_tiles(std::span<Sequence> sequences,
                                       std::vector<double>& parameters) {
  Params<T> params = call_.params;
  params.sequences = sequences;
  TableGradients<T> tables(params, options_.modifiers, result_.modifiers);
  add_array(parameters.data(),
            run_backward_tasks(params, back_, call_.workspace, tables.order()).data(),
            std::ssize(parameters));
  tables.add_up();
}

template <class T, class Keys>
NADARAYA_ONCE void check_apart(const Call<T>& call, const Keys& keys, const AnyView& gradient,
                               const Matrix<T>* of_log_weight, const Gradients<T>& result) {
  const Footprint second = of_log_weight != nullptr
                               ? footprint_of(of_log_weight->data(), of_log_weight->size())
                               : Footprint();
  const auto check = [&](const auto& part) {
    const Footprint place = footprint_of(part.data(), part.size());
    require(!may_overlap(footprint_of(gradient), place) && !may_overlap(second, place) &&
                !may_read(call, keys, place),
            call.params.shape.call, "the gradients overlap an input");
  };
  for (const Matrix<T>* matrix : {&result.queries, &result.keys, &result.values}) check(*matrix);
  for (const Matrix<T>& matrix : result.modifiers) check(matrix);
  check(result.kernel);
  check(result.sinks);
}

template <class Argument, class T>
concept BackwardOption = OneOf<OptionType<Argument>, Wanted, Partial<T>>;

template <class Argument, class T>
using ForwardOption = decltype(only_if<!BackwardOption<Argument, T>>(std::declval<Argument&>()));

/// The body of `with_call`.
template <class G, class T>
struct FillGradients {
  Gradients<T>& result;
  const G& gradient;
  const Matrix<T>* of_log_weight;
  GradientOptions<T> options;

  void operator()(Call<T>& call, const auto& keys) const {
    check_apart(call, keys, const_view_of(gradient), of_log_weight, result);
    GradientCall<T> own(call, options, gradient, of_log_weight, result);
    options.run(own, options.kernel);
  }
};

template <class G, class Query, class Keys, class... Options>
void check_and_differentiate(const char* name, Gradients<SumType<Query>>& result, const G& gradient,
                             const Matrix<SumType<Query>>* of_log_weight,
                             const Heads<const Query>& queries, const Keys& keys,
                             Options&&... options) {
  using T = SumType<Query>;
  constexpr bool differentiable =
      ((!NamesGeometry<OptionType<Options>> || is_differentiable<OptionType<Options>>)&&...);
  static_assert(differentiable,
                "nadaraya: backward needs a kernel that dual numbers can run through, which a "
                "pairwise one, or a map with no backward, is not");
  constexpr bool options_fit = !(OneOf<OptionType<Options>, KeyTotals, OverQueries> || ...) &&
                               Real<ScalarOf<G>> && std::same_as<SumType<ScalarOf<G>>, T>;
  static_assert(options_fit,
                "nadaraya: backward takes a gradient of the data's precision, and neither "
                "KeyTotals nor OverQueries");
  if constexpr (differentiable && options_fit) {
    check_source(name, keys);
    constexpr Needs needs = needs_of<Options...>.in_backward();
    FillGradients<G, T> body{
        result, gradient, of_log_weight, {run_route<needs, T>, add_routed_gradients<needs, T>}};
    if constexpr (Rules<Function::backward, Query, Keys, ForwardOption<Options, T>...>::hold) {
      for_each_option(body.options, options...);
      if constexpr (needs.fast_summation)
        for_each_option(FindSummedKernel<T>{body.options.bind_summation}, options...);
    }
    with_call<Function::backward>(name, queries, keys, body,
                                  only_if<!BackwardOption<Options, T>>(options)...);
  }
}

template <class G>
concept ResultGradient = Data<G> || OneOf<G, Partial<float>, Partial<double>>;

template <class T, class G, class Query, class Keys, class... Options>
void write_gradients(const char* name, Gradients<T>& result, const G& gradient,
                     const Heads<const Query>& queries, const Keys& keys, Options&... options) {
  constexpr bool is_partial = std::same_as<G, Partial<T>> && !is_among<Unnormalized, Options...> &&
                              !(is_signed_kernel<OptionType<Options>> || ...);
  static_assert(
      Data<G> || is_partial,
      "nadaraya: the gradient of a Partial has the data's precision, and needs normalised "
      "weights that are never negative");
  if constexpr (is_partial) {
    check_and_differentiate(name, result, gradient.out, &gradient.log_weight, queries, keys,
                            default_kernel(options...), options...);
  } else if constexpr (Data<G>) {
    check_and_differentiate(name, result, in_memory(gradient), nullptr, queries, keys,
                            default_kernel(options...), options...);
  }
}

}  // namespace nadaraya::detail
