// The gradients of `smooth`, `attention`, `partial` and `merge`.
#pragma once

#include "nadaraya/attention.hpp"
#include "nadaraya/detail/call/gradients.hpp"

namespace nadaraya {

/// From the gradient of the output, in the shape that `smooth_into` takes, to those of the inputs.
/// For `partial`, pass a `Partial` that holds the gradients of its `out` and its `log_weight`.
/// The other arguments are those of the forward call, with `ScaledDot{}` if there is no kernel. Two
/// more options are `Wanted`, and the `Partial` of the forward call, which saves repeating that
/// unless a log weight lies beyond +-64.
///
/// Tiles are made anew, so memory stays linear, and `Features` take linear time where the forward
/// call does. Profiles and modifiers are differentiated by
/// running them on dual numbers. Hidden pairs, queries with no weight and queries with a gradient
/// of 0 add nothing, whatever they hold. The bits do not depend on the thread count. It throws as
/// the forward call does, and if a shape of the gradient or of the `Partial` is wrong.
template <detail::ResultGradient G, detail::Data Q, detail::Data K, detail::Data V,
          class... Options>
Gradients<detail::SumType<detail::ScalarOf<Q>>> backward(const G& output_gradient, const Q& queries,
                                                         const K& keys, const V& values,
                                                         Options&&... options) {
  Gradients<detail::SumType<detail::ScalarOf<Q>>> gradients;
  detail::write_gradients("backward", gradients, output_gradient, detail::const_view_of(queries),
                          detail::view_keys(keys, values), options...);
  return gradients;
}

/// `backward` into gradients whose memory is used again where their sizes stay. They are
/// overwritten, not added to. It throws if they overlap an input.
template <detail::ResultGradient G, detail::Data Q, detail::Data K, detail::Data V,
          class... Options>
void backward_into(Gradients<detail::SumType<detail::ScalarOf<Q>>>& gradients,
                   const G& output_gradient, const Q& queries, const K& keys, const V& values,
                   Options&&... options) {
  detail::write_gradients("backward_into", gradients, output_gradient,
                          detail::const_view_of(queries), detail::view_keys(keys, values),
                          options...);
}

/// From the gradient of `merge(a, b)` to those of a and b. A part gets none where it has no weight.
/// Throws as `merge` does, and unless all three have one shape.
template <class T>
std::pair<Partial<T>, Partial<T>> backward(const Partial<T>& merged_gradient, const Partial<T>& a,
                                           const Partial<T>& b) {
  const Index width = detail::check_parts("backward", a, b);
  detail::check_parts("backward", merged_gradient, a);
  detail::check_origins("backward", a, b);
  std::pair of(merged_gradient, merged_gradient);
  for (Index row = 0; row < a.out.rows(); ++row) {
    for (Index head = 0; head < a.log_weight.cols(); ++head) {
      const auto out_of = [&](auto& part) {
        return part.out.row(row).segment(head * width, width);
      };
      // A row that the loss does not depend on passes on its zeros, whatever the parts hold.
      if (merged_gradient.log_weight(row, head) == 0 &&
          (out_of(merged_gradient).array() == 0).all())
        continue;
      const auto [first, second] =
          detail::merge_shares<T>(a.log_weight(row, head), b.log_weight(row, head));
      // More weight for one part moves the mean towards it.
      const T pull = first == 0 || second == 0
                         ? 0
                         : first * second * out_of(merged_gradient).dot(out_of(a) - out_of(b));
      const auto scale = [&](Partial<T>& part, T share, T more) {
        T& of_log = part.log_weight(row, head);
        of_log = share == 0 ? 0 : share * of_log + more;
        out_of(part) *= share;
        if (share == 0) out_of(part).setZero();
      };
      scale(of.first, first, pull);
      scale(of.second, second, -pull);
    }
  }
  return of;
}

}  // namespace nadaraya
