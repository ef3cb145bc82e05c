// The calls of a matrix memory; memory_rule.hpp has the recurrence.
//
// Queries, keys and values are `Heads` views with the same tokens, or matrices of (batch * tokens)
// x (heads * dim) for the state's batch and widths. The state has the heads of the values. There
// may be fewer key heads, as in Qwen3-Next, and fewer or more query heads; neighbours then share
// one. With `Segments`, the tokens are one packed run, and segment i belongs to item i of the
// state.
//
// A wrong shape, or a gate outside its range, throws. Any exception, one from a feature map too,
// leaves the state as it was. Any split of a sequence over calls of either form gives the same
// result, up to rounding.
#pragma once

#include "nadaraya/linear/detail/memory_call.hpp"
#include "nadaraya/linear/features.hpp"
#include "nadaraya/linear/memory_rule.hpp"

namespace nadaraya {

/// The chunked form, for long input: each token updates the state and then reads it. Returns
/// (batch * tokens) x (heads * value_dim). The options are `QueryScale`, `UnitLength`, `Features`
/// of an elementwise map, `Segments`, an executor and a `Workspace`.
template <detail::Data Q, detail::Data K, detail::Data V, class T, class Forget, class Write,
          class... Options>
Matrix<detail::ScalarOf<Q>> scan(const Q& queries, const K& keys, const V& values,
                                 MemoryState<T>& state, const MemoryRule<Forget, Write>& rule,
                                 Options&&... options) {
  detail::MemoryCall<T> call("scan", state, queries, options...);
  call.learn_from(keys, values, rule);
  auto out = call.template write_to_new<detail::ScalarOf<Q>>();
  detail::run_chunks(call, state);
  return out;
}

/// `scan` into a matrix, block, map or view. Throws if that overlaps an input or the state.
template <detail::Data Out, detail::Data Q, detail::Data K, detail::Data V, class T, class Forget,
          class Write, class... Options>
void scan_into(Out&& out, const Q& queries, const K& keys, const V& values, MemoryState<T>& state,
               const MemoryRule<Forget, Write>& rule, Options&&... options) {
  detail::MemoryCall<T> call("scan_into", state, queries, options...);
  call.learn_from(keys, values, rule);
  call.write_to(out);
  detail::run_chunks(call, state);
}

/// `scan` token by token, for decoding.
template <detail::Data Q, detail::Data K, detail::Data V, class T, class Forget, class Write,
          class... Options>
Matrix<detail::ScalarOf<Q>> step(const Q& queries, const K& keys, const V& values,
                                 MemoryState<T>& state, const MemoryRule<Forget, Write>& rule,
                                 Options&&... options) {
  detail::MemoryCall<T> call("step", state, queries, options...);
  call.learn_from(keys, values, rule);
  auto out = call.template write_to_new<detail::ScalarOf<Q>>();
  detail::run_steps(call, state);
  return out;
}

/// `step` into an output, as `scan_into` takes it. It allocates nothing, except that a state
/// gets room for a backup at its first call with a feature map that is not `noexcept`.
template <detail::Data Out, detail::Data Q, detail::Data K, detail::Data V, class T, class Forget,
          class Write, class... Options>
void step_into(Out&& out, const Q& queries, const K& keys, const V& values, MemoryState<T>& state,
               const MemoryRule<Forget, Write>& rule, Options&&... options) {
  detail::MemoryCall<T> call("step_into", state, queries, options...);
  call.learn_from(keys, values, rule);
  call.write_to(out);
  detail::run_steps(call, state);
}

/// scale q S, for any number of queries, from the state as it is. The result, the options and the
/// errors are those of `scan`.
template <detail::Data Q, class T, class... Options>
Matrix<detail::ScalarOf<Q>> recall(const Q& queries, const MemoryState<T>& state,
                                   Options&&... options) {
  detail::MemoryCall<T> call("recall", state, queries, options...);
  auto out = call.template write_to_new<detail::ScalarOf<Q>>();
  const auto scratch = [&](detail::Arena& memory) {
    return memory.take<T>(2 * packed_state(state, 0, 0).row_stride + call.params.key_columns());
  };
  call.for_each_head(state, scratch, [&](const detail::MemoryHead<T>& head, detail::Arena& memory) {
    T* const own = scratch(memory);
    for (Index token = head.sequence.begin; token < head.sequence.end; ++token)
      head.read(token, own);
  });
  return out;
}

}  // namespace nadaraya
