// A few numbers in an option: one for each batch item, head or column.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "nadaraya/core/footprint.hpp"
#include "nadaraya/core/heads.hpp"

namespace nadaraya {
namespace detail {

/// Indices come from integers alone.
template <class From, class Element>
concept ElementOf = std::integral<From> ||(std::floating_point<Element>&& Real<From>);

template <class C>
using ContainedIn = std::remove_cvref_t<decltype(*std::data(std::declval<C&>()))>;

}  // namespace detail

/// Takes numbers, a braced list, a contiguous container or an Eigen vector. It borrows an lvalue, a
/// block, a map or a span, and owns anything else.
template <class Element>
class NumberList {
 public:
  NumberList() = default;

  /// From numbers, one by one.
  template <detail::ElementOf<Element>... Numbers>
  requires(sizeof...(Numbers) > 0) NumberList(Numbers... numbers)
      : NumberList({detail::convert<Element>(numbers)...}) {}

  /// From numbers in braces.
  template <detail::ElementOf<Element> Number>
  NumberList(std::initializer_list<Number> numbers) {
    own(numbers.begin(), std::ssize(numbers));
  }

  /// From a contiguous container.
  template <class C>
  requires(!detail::Data<C> && detail::ElementOf<detail::ContainedIn<C>, Element>)
      NumberList(C&& numbers) {
    if constexpr (std::is_lvalue_reference_v<C> ||
                  std::ranges::enable_borrowed_range<std::remove_cvref_t<C>>) {
      borrow(std::data(numbers), std::ssize(numbers), 1);
    } else {
      own(std::data(numbers), std::ssize(numbers));
    }
  }

  /// From an Eigen vector. Throws for a matrix.
  template <detail::Dense M>
  requires detail::ElementOf<detail::ScalarOf<M>, Element> NumberList(M&& numbers) {
    const auto view = detail::const_view_of(std::forward<M>(numbers));
    const Axes& shape = view.shape();
    detail::require(shape.tokens <= 1 || shape.dim <= 1, "option",
                    "a vector is needed, but the matrix is ", shape.tokens, " x ", shape.dim);
    borrow(view.data(), shape.tokens * shape.dim,
           shape.dim == 1 ? view.strides().tokens : view.strides().dim);
    owner_ = view.owner();
  }

  /// How many numbers there are.
  [[nodiscard]] Index size() const { return size_; }

  /// One number. The index is not checked.
  Element operator[](Index i) const {
    return read_ != nullptr ? read_(data_, i * stride_) : few_[static_cast<std::size_t>(i)];
  }

 private:
  friend detail::Footprint footprint_of(const NumberList& list) {
    if (list.read_ == nullptr) return {};
    return detail::footprint_of(list.data_, list.size_, list.stride_, list.element_bytes_);
  }

  template <class Number>
  void borrow(const Number* data, Index size, Index stride) {
    data_ = data;
    size_ = size;
    stride_ = stride;
    element_bytes_ = sizeof(Number);
    read_ = [](const void* from, Index i) {
      return detail::convert<Element>(static_cast<const Number*>(from)[i]);
    };
  }

  template <class Number>
  NADARAYA_ONCE void own(const Number* data, Index size) {
    size_ = size;
    Element* copy = few_.data();
    if (size > std::ssize(few_)) {
      const auto many = std::make_shared<std::vector<Element>>(static_cast<std::size_t>(size));
      copy = many->data();
      borrow(copy, size, 1);
      owner_ = many;
    }
    for (Index i = 0; i < size; ++i) copy[i] = detail::convert<Element>(data[i]);
  }

  std::array<Element, 8> few_{};  // so that a short list needs no allocation
  const void* data_ = nullptr;
  Element (*read_)(const void*, Index) = nullptr;
  Index size_ = 0;
  Index stride_ = 1;
  Index element_bytes_ = 0;
  std::shared_ptr<const void> owner_;
};

namespace detail {

/// Entry i, where a single entry stands for all.
template <class Element>
Element for_item(const NumberList<Element>& list, Index i) {
  return list[list.size() == 1 ? 0 : i];
}

/// Replaces what the list borrows by a copy.
template <class Element>
void detach(NumberList<Element>& list) {
  std::vector<Element> copy(static_cast<std::size_t>(list.size()));
  for (Index i = 0; i < list.size(); ++i) copy.begin()[i] = list[i];
  list = std::move(copy);
}

/// Throws unless the list has one number for all, or one for each of `count` items.
template <class Element>
void require_one_or_each(const char* call, const char* name, const NumberList<Element>& list,
                         Index count, const char* items) {
  require(list.size() == 1 || list.size() == count, call, name,
          " needs one number, or one for each of the ", count, " ", items, ", but has ",
          list.size());
}

}  // namespace detail
}  // namespace nadaraya
