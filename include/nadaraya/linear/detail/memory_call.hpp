// From the arguments of a memory's call to a checked problem.
#pragma once

#include "nadaraya/core/rollback.hpp"
#include "nadaraya/detail/call/results.hpp"
#include "nadaraya/linear/detail/memory_chunks.hpp"
#include "nadaraya/linear/scan_options.hpp"

namespace nadaraya::detail {

template <class X>
concept ElementwiseFeatures = Elementwise<decltype(X::feature_map)>;

/// In a function of its own, so that a wrong scalar gives one error.
template <class T, class S>
void assert_fits_state() {
  static_assert(
      Real<S> && std::same_as<SumType<S>, T>,
      "nadaraya: a state of double takes double, and one of float takes float, half or bfloat16");
}

template <class T>
class MemoryCall {
 public:
  MemoryProblem<T> problem;
  Workspace* workspace = nullptr;
  bool may_throw = false;  // halfway through, from the caller's feature map

  template <Data Q, class... Options>
  MemoryCall(const char* call, const MemoryState<T>& state, const Q& queries, Options&... options)
      : problem{{call, {}}, state.options()}, state_(footprint_of(state)) {
    static_assert(
        ((OneOf<OptionType<Options>, QueryScale, UnitLength, Workspace, std::nullopt_t> ||
          Executor<OptionType<Options>> || ElementwiseFeatures<OptionType<Options>>)&&...) &&
            none_twice<Options...>,
        "nadaraya: a memory takes QueryScale, UnitLength, Features of an elementwise map, an "
        "executor and a Workspace, each once");
    const MemoryOptions& shape = problem.shape;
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
          if constexpr (ElementwiseFeatures<Plain>) {
            problem.features = bind_features<T>(option, {.query_dim = shape.key_dim});
            may_throw = !noexcept(option.feature_map.of_element(T{}));
          }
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
    add_part(problem.rule, rule.forget);
    add_part(problem.rule, rule.write);
    add_part(problem.rule, rule.momentum);
    require(problem.shape.momentum == !problem.rule.momenta.empty() || wanted.tokens == 0, call,
            "the rule and the state must both have momentum, or neither");
    require(!may_read(state_), call, "an input overlaps the state");
  }

  [[nodiscard]] Shape output_shape() const {
    const Axes& size = problem.rule.size;
    return {problem.rule.call, size.batch, size.heads * problem.group, size.heads, size.tokens,
            size.tokens,       size.dim,   problem.shape.value_dim};
  }

  template <class S>
  [[nodiscard]] Matrix<S> new_output() const {
    const Shape shape = output_shape();
    return Matrix<S>(shape.batch * shape.queries, shape.heads * shape.value_dim);
  }

  template <class Out>
  void write_to(Out& out) {
    static_assert(Writable<Out&>,
                  "nadaraya: the output is a writable matrix, block, map or Heads view");
    assert_fits_state<T, ScalarOf<Out>>();
    problem.out = output_view<BatchedKeys>(output_shape(), problem.shape.value_dim, out);
    problem.unpack = unpack<T, ScalarOf<Out>>;
    const Footprint place = footprint_of(problem.out);
    require(!may_read(place) && !may_overlap(place, state_), problem.rule.call,
            "the output overlaps an input or the state");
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

  /// The same for a body that changes the state, which is put back if the body throws.
  template <class Body>
  void update_each_head(MemoryState<T>& state, Callback<Carver&> carve, const Body& body) const {
    if (may_throw) back_up(state);
    Rollback rollback([&] {
      if (may_throw) restore(state);
    });
    for_each_head(state, carve, body);
    rollback.commit();
  }

 private:
  [[nodiscard]] bool may_read(const Footprint& place) const {
    const Recurrence& rule = problem.rule;
    for (const AnyView& input : {problem.data[0], problem.data[1], problem.data[2], rule.gates,
                                 rule.rates, rule.momenta}) {
      if (may_overlap(footprint_of(input), place)) return true;
    }
    return rule.fixed_decay != nullptr && may_overlap(footprint_of(*rule.fixed_decay), place);
  }

  template <Data M>
  Axes take(std::size_t part, const char* name, const M& data, Index width) {
    assert_fits_state<T, ScalarOf<M>>();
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

  Footprint state_;
  std::array<std::shared_ptr<const void>, 3> owners_;
};

template <class T>
void run_chunks(const MemoryCall<T>& call, MemoryState<T>& state) {
  call.update_each_head(
      state, [&](Carver& memory) { MemoryChunks<T>(call.problem, memory); },
      [&](const MemoryHead<T>& head, Carver& memory) {
        MemoryChunks<T>(call.problem, memory).run(head);
      });
}

template <class T>
void run_steps(const MemoryCall<T>& call, MemoryState<T>& state) {
  call.update_each_head(
      state, [](Carver&) {},
      [&](const MemoryHead<T>& head, Carver&) {
        for (Index token = 0; token < call.problem.rule.size.tokens; ++token) head.step(token);
      });
}

}  // namespace nadaraya::detail
