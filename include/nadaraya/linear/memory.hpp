// The calls of a matrix memory; memory_rule.hpp has the recurrence.
//
// Queries, keys and values are `Heads` views with the same tokens, or matrices of (batch * tokens)
// x (heads * dim) for the state's batch and widths. Query heads may be a multiple of the state's. A
// wrong shape, or a gate outside its range, throws and leaves the state as it was. Any split of a
// sequence over calls of either form gives the same result, up to rounding.
#pragma once

#include "nadaraya/detail/call/results.hpp"
#include "nadaraya/linear/features.hpp"
#include "nadaraya/linear/memory_chunks.hpp"

namespace nadaraya {

/// Multiplies the queries. The default is 1.
struct QueryScale {
  double value = 1;
};

/// Divides queries and keys by sqrt(|x|^2 + epsilon), before any feature map.
struct UnitLength {
  double epsilon = 1e-6;
};

namespace detail {

template <class X>
concept ElementwiseFeatures = Elementwise<decltype(X::feature_map)>;

template <class T>
class MemoryCall {
 public:
  MemoryProblem<T> problem;
  Workspace* workspace = nullptr;

  template <Data Q, class... Options>
  MemoryCall(const char* call, const MemoryState<T>& state, const Q& queries, Options&... options)
      : problem{{call, {}}, state.shape()} {
    static_assert(
        ((OneOf<OptionType<Options>, QueryScale, UnitLength, Workspace, std::nullopt_t> ||
          Executor<OptionType<Options>> || ElementwiseFeatures<OptionType<Options>>)&&...),
        "nadaraya: a memory takes QueryScale, UnitLength, Features of an elementwise map, an "
        "executor and a Workspace");
    const MemoryShape& shape = problem.shape;
    const Axes size = take(0, "queries", queries, shape.key_dim);
    require(size.heads > 0 && size.heads % shape.heads == 0, call,
            "the query heads must be a multiple of the state's ", shape.heads, ", but are ",
            size.heads);
    problem.group = size.heads / shape.heads;
    problem.rule.size = {shape.batch, shape.heads, size.tokens, shape.key_dim};
    problem.executor = executor_among(options...);
    for_each_option(
        [&]<class X>(X& option) {
          using Plain = std::remove_const_t<X>;
          if constexpr (std::same_as<Plain, QueryScale>)
            require_finite(call, "the scale", problem.scale = option.value);
          if constexpr (std::same_as<Plain, UnitLength>)
            require_positive(call, "epsilon", problem.unit_epsilon.emplace(option.epsilon));
          if constexpr (std::same_as<Plain, Workspace>) workspace = &option;
          if constexpr (ElementwiseFeatures<Plain>)
            problem.features = bind_features<T>(option, {.width = shape.key_dim});
        },
        options...);
  }

  template <Data K, Data V, class Rule>
  void learn_from(const K& keys, const V& values, const Rule& rule) {
    const char* const call = problem.rule.call;
    const Axes& wanted = problem.rule.size;
    for (const Axes& size :
         {take(1, "keys", keys, wanted.dim), take(2, "values", values, problem.shape.value_dim)}) {
      require(size.heads == wanted.heads && size.tokens == wanted.tokens, call,
              "keys and values need the state's ", wanted.heads, " heads and the queries' ",
              wanted.tokens, " tokens, but have ", size.heads, " and ", size.tokens);
    }
    rule.describe(problem.rule);
    require(problem.shape.momentum == !problem.rule.momenta.empty() || wanted.tokens == 0, call,
            "the rule and the state must both have momentum, or neither");
  }

  [[nodiscard]] Shape output_shape() const {
    const Axes& size = problem.rule.size;
    return {problem.rule.call, size.batch, size.heads * problem.group, size.heads, size.tokens,
            size.tokens,       size.dim,   problem.shape.value_dim};
  }

  template <class S>
  [[nodiscard]] Matrix<S> new_output() const {
    const Shape shape = output_shape();
    return Matrix<S>(shape.batch * shape.queries, shape.heads * shape.value_width);
  }

  template <class Out>
  void write_to(Out& out) {
    static_assert(Writable<Out&> && std::same_as<SumType<ScalarOf<Out>>, T>,
                  "nadaraya: the output is a writable matrix, block, map or Heads view of the "
                  "state's precision");
    problem.out = output_view<BatchedKeys>(output_shape(), problem.shape.value_dim, out);
    problem.unpack = unpack<T, ScalarOf<Out>>;
    for (const AnyView& input : {problem.data[0], problem.data[1], problem.data[2],
                                 problem.rule.gates, problem.rule.rates, problem.rule.momenta}) {
      require(!may_overlap(problem.out, input), problem.rule.call, "the output overlaps an input");
    }
  }

  /// Calls `body(head, memory)` for each head of each batch item.
  template <class Body>
  void for_each_head(const MemoryState<T>& state, Callback<Carver&> carve, const Body& body) const {
    const Axes& size = problem.rule.size;
    WorkspaceLoan loan(problem.rule.call, workspace);
    const double work = 4 * static_cast<double>(size.batch * size.heads * size.tokens) *
                        static_cast<double>(size.dim * problem.shape.value_dim);
    run_tasks(problem.executor, loan, size.batch * size.heads, work, carve,
              [&](Index task, Carver& memory) {
                body(MemoryHead<T>{problem, task / size.heads, task % size.heads,
                                   panels_of(state, task / size.heads, task % size.heads)},
                     memory);
              });
  }

 private:
  template <Data M>
  Axes take(std::size_t part, const char* name, const M& data, Index width) {
    static_assert(
        Real<ScalarOf<M>> && std::same_as<SumType<ScalarOf<M>>, T>,
        "nadaraya: a state of double takes double, and one of float takes float, half or bfloat16");
    Heads<const ScalarOf<M>> view = heads_of_width(problem.rule.call, data, width);
    const Index batch = problem.shape.batch;
    Axes size = view.shape();
    Axes strides = view.strides();
    if (Dense<M> && size.tokens % batch == 0) {
      size = {batch, size.heads, size.tokens / batch, width};
      strides.batch = size.tokens * strides.tokens;
    }
    require(size.batch == batch, problem.rule.call, "the ", name, " must have the state's ", batch,
            " batch items, but are [", size.batch, ", ", size.heads, ", ", size.tokens, ", ",
            size.dim, "]");
    problem.data[part] = Heads<const ScalarOf<M>>(view.data(), size, strides);
    problem.pack[part] = pack<T, ScalarOf<M>>;
    owners_[part] = view.owner();
    return size;
  }

  std::array<std::shared_ptr<const void>, 3> owners_;
};

template <class T>
void run_chunks(const MemoryCall<T>& call, MemoryState<T>& state) {
  call.for_each_head(
      state, [&](Carver& memory) { MemoryChunks<T>(call.problem, memory); },
      [&](const MemoryHead<T>& head, Carver& memory) {
        MemoryChunks<T>(call.problem, memory).run(head);
      });
}

}  // namespace detail

/// The chunked form, for long input: each token updates the state and then reads it. Returns
/// (batch * tokens) x (heads * value_dim). The options are `QueryScale`, `UnitLength`, `Features`
/// of an elementwise map, an executor and a `Workspace`.
template <detail::Data Q, detail::Data K, detail::Data V, class T, class Forget, class Write,
          class... Options>
Matrix<detail::ScalarOf<Q>> scan(const Q& queries, const K& keys, const V& values,
                                 MemoryState<T>& state, const MemoryRule<Forget, Write>& rule,
                                 Options&&... options) {
  detail::MemoryCall<T> call("scan", state, queries, options...);
  call.learn_from(keys, values, rule);
  auto out = call.template new_output<detail::ScalarOf<Q>>();
  call.write_to(out);
  detail::run_chunks(call, state);
  return out;
}

/// `scan` into an output that overlaps no input.
template <detail::Data Out, detail::Data Q, detail::Data K, detail::Data V, class T, class Forget,
          class Write, class... Options>
void scan_into(Out&& out, const Q& queries, const K& keys, const V& values, MemoryState<T>& state,
               const MemoryRule<Forget, Write>& rule, Options&&... options) {
  detail::MemoryCall<T> call("scan_into", state, queries, options...);
  call.learn_from(keys, values, rule);
  call.write_to(out);
  detail::run_chunks(call, state);
}

/// The step form of `scan_into`, for decoding. It goes token by token, and never allocates.
template <detail::Data Out, detail::Data Q, detail::Data K, detail::Data V, class T, class Forget,
          class Write, class... Options>
void step_into(Out&& out, const Q& queries, const K& keys, const V& values, MemoryState<T>& state,
               const MemoryRule<Forget, Write>& rule, Options&&... options) {
  detail::MemoryCall<T> call("step_into", state, queries, options...);
  call.learn_from(keys, values, rule);
  call.write_to(out);
  call.for_each_head(
      state, [](detail::Carver&) {},
      [&](const detail::MemoryHead<T>& head, detail::Carver&) {
        for (Index token = 0; token < call.problem.rule.size.tokens; ++token) head.step(token);
      });
}

/// What any number of queries read from the state as it is.
template <detail::Data Q, class T, class... Options>
Matrix<detail::ScalarOf<Q>> recall(const Q& queries, const MemoryState<T>& state,
                                   Options&&... options) {
  detail::MemoryCall<T> call("recall", state, queries, options...);
  auto out = call.template new_output<detail::ScalarOf<Q>>();
  call.write_to(out);
  const auto scratch = [&](detail::Carver& memory) {
    return memory.take<T>(2 * panels_of(state, 0, 0).row_stride + call.problem.key_columns());
  };
  call.for_each_head(state, scratch,
                     [&](const detail::MemoryHead<T>& head, detail::Carver& memory) {
                       T* const own = scratch(memory);
                       for (Index token = 0; token < call.problem.rule.size.tokens; ++token)
                         head.read(token, own);
                     });
  return out;
}

}  // namespace nadaraya
