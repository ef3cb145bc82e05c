// A boolean matrix or view as a mask: true means visible.
#pragma once

#include <cstring>
#include <optional>

#include "nadaraya/concepts/mask.hpp"
#include "nadaraya/core/any_view.hpp"

namespace nadaraya::detail {

template <class M>
concept BooleanData = Data<M> && std::same_as < ScalarOf<M>,
bool > ;

class BooleanMask {
 public:
  static constexpr bool uses_positions = false;

  template <BooleanData M>
  explicit BooleanMask(M&& flags)
      : view_(const_view_of(std::forward<M>(flags))),
        strides_(broadcast_strides(view_.shape(), view_.strides())),
        is_matrix_(Dense<M>) {}

  [[nodiscard]] bool visible(const IndexedAt& at) const { return *address(at); }

  void visible_row(const IndexedAt& first, Index count, bool* visible) const {
    const bool* const flags = address(first);
    if (strides_.dim == 1) {
      std::memcpy(visible, flags, static_cast<std::size_t>(count));
    } else {
      for (Index i = 0; i < count; ++i) visible[i] = flags[i * strides_.dim];
    }
  }

  void check(const Shape& shape) const {
    check_pair_table(shape, "a boolean mask", view_.shape(), is_matrix_);
  }

 private:
  [[nodiscard]] const bool* address(const IndexedAt& at) const {
    return view_.data() + at.batch * strides_.batch + at.head * strides_.heads +
           at.row * strides_.tokens + at.column * strides_.dim;
  }

  Heads<const bool> view_;
  Axes strides_;
  bool is_matrix_;
};

template <class>
inline constexpr bool is_optional = false;
template <class X>
inline constexpr bool is_optional<std::optional<X>> = true;

/// Boolean data as a mask, and any other option as it is.
template <class Option>
decltype(auto) prepared(Option&& option) {
  using Plain = std::remove_cvref_t<Option>;
  if constexpr (BooleanData<Option>) {
    return BooleanMask(std::forward<Option>(option));
  } else if constexpr (is_optional<Plain> &&
                       requires { requires BooleanData<typename Plain::value_type>; }) {
    return option ? std::optional<BooleanMask>(std::in_place, *option) : std::nullopt;
  } else {
    return std::forward<Option>(option);
  }
}

}  // namespace nadaraya::detail
