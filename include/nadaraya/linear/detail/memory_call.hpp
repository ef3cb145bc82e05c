// From the arguments of a memory's call to its checked parameters.
#pragma once

#include "nadaraya/core/rollback.hpp"
#include "nadaraya/detail/call/results.hpp"
#include "nadaraya/linear/detail/memory_chunks.hpp"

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

/// Checks the arguments in three steps: the constructor, `learn_from` and `write_to`.
template <class T>
class MemoryCall {
 public:
  MemoryParams<T> params;
  Workspace* workspace = nullptr;
  bool may_throw = false;  // whether the caller's feature map may throw during the update

  template <Data Q, class... Options>
  MemoryCall(const char* call, const MemoryState<T>& state, const Q& queries, Options&... options)
      : params{{call, {}}, state.options()}, state_(footprint_of(state)) {
    using Allowed = Takes<
        QueryScale, UnitLength, Segments, Workspace, AnyExecutor,
        std::conditional_t<ElementwiseFeatures<OptionType<Options>>, OptionType<Options>, void>...>;
    static_assert(
        is_valid_option<typename Allowed::template Mistaken<Options...>>,
        "nadaraya: a memory takes QueryScale, UnitLength, Features of an elementwise map, "
        "Segments, an executor and a Workspace, each once");
    params.segments = option_among<Segments>(options...);
    take(0, "queries", queries, params.shape.key_dim);
    check_queries();
    params.executor = executor_among(options...);
    for_each_option(NoteOption{*this}, options...);
  }

  /// Adds the keys, the values and the rule, for a call that changes the state.
  template <Data K, Data V, class Rule>
  void learn_from(const K& keys, const V& values, const Rule& rule) {
    take(1, "keys", keys, params.shape.key_dim);
    take(2, "values", values, params.shape.value_dim);
    check_keys_and_values();
    take_rule(rule);
  }

  [[nodiscard]] Shape output_shape() const {
    const Axes& size = params.rule.size;
    return {params.rule.call, size.batch, size.heads * params.group, size.heads, size.tokens,
            size.tokens,      size.dim,   params.shape.value_dim};
  }

  template <class S>
  [[nodiscard]] Matrix<S> write_to_new() {
    const Shape shape = output_shape();
    Matrix<S> out(shape.batch * shape.queries, shape.heads * shape.value_dim);
    write_to(out);
    return out;
  }

  template <class Out>
  void write_to(Out& out) {
    static_assert(Writable<Out&>,
                  "nadaraya: the output is a writable matrix, block, map or Heads view");
    assert_fits_state<T, ScalarOf<Out>>();
    params.out = output_view<false>(output_shape(), params.shape.value_dim, out);
    params.unpack = unpack<T, ScalarOf<Out>>;
    const Footprint place = footprint_of(params.out);
    require(!may_read(place) && !may_overlap(place, state_), params.rule.call,
            "the output overlaps an input or the state");
  }

  /// Calls `body(head, memory)` for each head of each batch item. If it `may_cut`, a task takes a
  /// few neighbouring heads in turn on each piece of the tokens, and so reads whole pages.
  template <class Body>
  void for_each_head(const MemoryState<T>& state, Callback<Arena&> lay_out, const Body& body,
                     bool may_cut = false) const {
    const Axes& size = params.rule.size;
    WorkspaceLoan loan(params.rule.call, workspace);
    const double work = 4 * static_cast<double>(size.batch * size.heads * size.tokens) *
                        static_cast<double>(size.dim * params.shape.value_dim);
    const Index together =
        may_cut ? std::clamp<Index>(size.heads / params.executor.concurrency(), 1, 16) : 1;
    const Index parts = divide_up(size.heads, together);
    run_tasks(params.executor, loan, params.shape.batch * parts, work, lay_out,
              [&](Index task, Arena& memory) {
                const Index item = task / parts;
                const Span heads = Tiling::piece({0, size.heads}, together, task % parts);
                const Span tokens = tokens_of(item);
                const Index piece = may_cut ? 8 : std::max<Index>(1, tokens.size());
                for (Index i = 0; i == 0 || i * piece < tokens.size(); ++i) {
                  for (Index head = heads.begin; head < heads.end; ++head) {
                    Arena own = memory;
                    body(MemoryHead<T>{params, params.segments != nullptr ? 0 : item, head,
                                       Tiling::piece(tokens, piece, i),
                                       packed_state(state, item, head), tokens},
                         own);
                  }
                }
              });
  }

  /// The same for a body that changes the state, which is put back if the body throws. The last
  /// tokens go one by one, if the state keeps its history.
  template <class Body>
  void update_each_head(MemoryState<T>& state, Callback<Arena&> lay_out, const Body& body) const {
    if (may_throw) back_up(state);
    Rollback rollback([&] {
      if (may_throw) restore(state);
    });
    for_each_head(
        state, lay_out,
        [&](MemoryHead<T> head, Arena& memory) {
          const Index kept = std::max(head.whole.begin, head.whole.end - params.shape.history);
          const Span last = intersect(head.sequence, {kept, head.whole.end});
          head.sequence.end = std::min(head.sequence.end, kept);
          body(head, memory);
          for (Index token = last.begin; token < last.end; ++token) {
            remember(state, head.state.data, token - kept);
            head.step(token);
          }
        },
        /*may_cut=*/params.rule.is_general());
    rollback.commit();
    for (Index item = 0; params.shape.history > 0 && item < params.shape.batch; ++item)
      count_tokens(state, item, tokens_of(item).size());
  }

 private:
  [[nodiscard]] Span tokens_of(Index item) const {
    return params.segments != nullptr ? segment_queries(*params.segments, item)
                                      : Span{0, params.rule.size.tokens};
  }

  struct NoteOption {
    MemoryCall& self;

    template <class X>
    void operator()([[maybe_unused]] X& option) const {
      using Plain = std::remove_const_t<X>;
      [[maybe_unused]] MemoryParams<T>& to = self.params;
      if constexpr (std::same_as<Plain, QueryScale>)
        require_finite(to.rule.call, "the scale", to.scale = option.value);
      if constexpr (std::same_as<Plain, UnitLength>)
        require_positive(to.rule.call, "the epsilon of UnitLength",
                         to.unit_epsilon.emplace(option.epsilon));
      if constexpr (std::same_as<Plain, Workspace>) self.workspace = &option;
      if constexpr (ElementwiseFeatures<Plain>) {
        to.features = bind_features<T>(option, {.query_dim = to.shape.key_dim});
        self.may_throw = !noexcept(option.feature_map.of_element(T{}));
      }
    }
  };

  NADARAYA_ONCE void check_queries() {
    const Axes& size = params.data[0].shape;
    const Index heads = params.shape.heads;
    require(size.heads > 0 && (size.heads % heads == 0 || heads % size.heads == 0),
            params.rule.call, "the query heads must be a multiple of the state's ", heads,
            " or divide them, but are ", size.heads);
    params.group = divide_up(size.heads, heads);
    params.rule.size = {size.batch, heads, size.tokens, params.shape.key_dim};
    if (params.segments != nullptr) check_segments(*params.segments);
  }

  NADARAYA_ONCE void check_keys_and_values() const {
    const char* const call = params.rule.call;
    const Axes& wanted = params.rule.size;
    const Axes& q = params.data[0].shape;
    const Axes& k = params.data[1].shape;
    const Axes& v = params.data[2].shape;
    require(k.tokens == wanted.tokens && v.tokens == wanted.tokens, call,
            "keys and values need the queries' ", wanted.tokens, " tokens, but have ", k.tokens,
            " and ", v.tokens);
    require(k.heads > 0 && wanted.heads % k.heads == 0 && v.heads == wanted.heads, call,
            "the values need the state's ", wanted.heads,
            " heads, and the keys a number that divides those, but they have ", v.heads, " and ",
            k.heads);
    require(q.heads % k.heads == 0, call, "the query heads must be a multiple of the ",
            k.heads == wanted.heads ? "state's " : "keys' ", k.heads, ", but are ", q.heads);
  }

  template <class Rule>
  NADARAYA_ONCE void take_rule(const Rule& given) {
    Recurrence& rule = params.rule;
    add_part(rule, given.forget);
    add_part(rule, given.write);
    add_part(rule, given.momentum);
    require(params.shape.momentum == !rule.momenta.empty() || rule.size.tokens == 0, rule.call,
            "the rule and the state must both have momentum, or neither");
    require(!rule.is_general() || !(params.shape.momentum || params.shape.normalized), rule.call,
            "GeneralDelta needs a state that has no momentum and is not normalised");
    require(!may_read(state_), rule.call, "an input overlaps the state");
  }

  void check_segments(const Segments& segments) const {
    const Shape shape = output_shape();
    segments.check(shape);
    require(segment_count(segments) == params.shape.batch, shape.call, "the state has ",
            params.shape.batch, " batch items, but there are ", segment_count(segments),
            " Segments");
    for (Index i = 0; i < params.shape.batch; ++i) {
      require(segment_queries(segments, i).end == segment_keys(segments, i).end, shape.call,
              "a memory's Segments must cut the queries and the keys alike");
    }
  }

  [[nodiscard]] bool may_read(const Footprint& place) const {
    const Recurrence& rule = params.rule;
    for (const AnyView& input : {params.data[0], params.data[1], params.data[2], rule.gates,
                                 rule.rates, rule.momenta, rule.general[0], rule.general[1]}) {
      if (may_overlap(footprint_of(input), place)) return true;
    }
    return rule.fixed_decay != nullptr && may_overlap(footprint_of(*rule.fixed_decay), place);
  }

  /// Part 0 is the queries, 1 the keys, and 2 the values.
  template <Data M>
  void take(std::size_t part, const char* name, const M& data, Index width) {
    assert_fits_state<T, ScalarOf<M>>();
    const auto view = heads_of_width(params.rule.call, data, width);
    params.data[part] = with_batch(name, view, Dense<M>);
    params.pack[part] = pack<T, Format<ScalarOf<M>>>;
    owners_[part] = view.owner();
  }

  /// Cuts the rows of a matrix into the batch items of the call. A view must have them already.
  NADARAYA_ONCE AnyView with_batch(const char* name, AnyView view, bool is_matrix) const {
    const Index batch = params.segments != nullptr ? 1 : params.shape.batch;
    Axes& size = view.shape;
    if (is_matrix && size.tokens % batch == 0) {
      size.batch = batch;
      size.tokens /= batch;
      view.strides.batch = size.tokens * view.strides.tokens;
    }
    require(size.batch == batch, params.rule.call, "the ", name, " must have ",
            params.segments != nullptr ? "Segments' " : "the state's ", batch,
            " batch items, but are [", size.batch, ", ", size.heads, ", ", size.tokens, ", ",
            size.dim, "]");
    return view;
  }

  Footprint state_;
  std::array<std::shared_ptr<const void>, 3> owners_;
};

template <class T>
void run_steps(const MemoryCall<T>& call, MemoryState<T>& state) {
  call.update_each_head(
      state, [](Arena&) {},
      [&](const MemoryHead<T>& head, Arena&) {
        for (Index token = head.sequence.begin; token < head.sequence.end; ++token)
          head.step(token);
      });
}

template <class T>
void run_chunks(const MemoryCall<T>& call, MemoryState<T>& state) {
  if (call.params.rule.is_general()) return run_steps(call, state);
  call.update_each_head(
      state, [&](Arena& memory) { MemoryChunks<T>(call.params, memory); },
      [&](const MemoryHead<T>& head, Arena& memory) {
        MemoryChunks<T>(call.params, memory).run(head);
      });
}

}  // namespace nadaraya::detail
