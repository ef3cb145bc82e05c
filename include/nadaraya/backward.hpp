// The gradients of `smooth` and `attention`.
#pragma once

#include "nadaraya/attention.hpp"
#include "nadaraya/detail/call/gradients.hpp"

namespace nadaraya {

/// From the gradient of the output, in the shape that `smooth_into` takes, to those of the inputs.
/// The other arguments are those of the forward call, with `ScaledDot{}` if there is no kernel. Two
/// more options are `Wanted`, and the `Partial` of the forward call, which saves repeating that
/// unless a log weight lies beyond +-64.
///
/// Tiles are made anew, so memory stays linear. Profiles and modifiers are differentiated by
/// running them on dual numbers. Hidden pairs and queries with no weight add nothing. The bits do
/// not depend on the thread count. It throws as the forward call does, and if a shape of the
/// gradient or of the `Partial` is wrong.
template <detail::Data G, detail::Data Q, detail::Data K, detail::Data V, class... Options>
Gradients<detail::SumType<detail::ScalarOf<Q>>> backward(const G& output_gradient, const Q& queries,
                                                         const K& keys, const V& values,
                                                         Options&&... options) {
  Gradients<detail::SumType<detail::ScalarOf<Q>>> gradients;
  detail::write_gradients("backward", gradients, output_gradient, detail::const_view_of(queries),
                          detail::view_keys(keys, values), detail::default_kernel(options...),
                          options...);
  return gradients;
}

/// `backward` into gradients whose memory is used again where their sizes stay. They are
/// overwritten, not added to. It throws if they overlap an input.
template <detail::Data G, detail::Data Q, detail::Data K, detail::Data V, class... Options>
void backward_into(Gradients<detail::SumType<detail::ScalarOf<Q>>>& gradients,
                   const G& output_gradient, const Q& queries, const K& keys, const V& values,
                   Options&&... options) {
  detail::write_gradients("backward_into", gradients, output_gradient,
                          detail::const_view_of(queries), detail::view_keys(keys, values),
                          detail::default_kernel(options...), options...);
}

}  // namespace nadaraya
