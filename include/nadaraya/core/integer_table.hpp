// A caller's matrix of integers, whatever their type: a block table, or lists of keys.
#pragma once

#include <array>

#include "nadaraya/core/heads.hpp"

namespace nadaraya::detail {

template <class M>
concept IntegerMatrix = Dense<M> && std::integral<ScalarOf<M>> && !std::same_as<ScalarOf<M>, bool>;

/// It borrows as `heads` does.
class IntegerTable {
 public:
  template <IntegerMatrix M>
  explicit IntegerTable(M&& integers) : read_(read<ScalarOf<M>>) {
    const auto view = const_view_of(std::forward<M>(integers));
    data_ = view.data();
    shape_ = view.shape();
    strides_ = view.strides();
    owner_ = view.owner();
  }

  [[nodiscard]] Index rows() const { return shape_.tokens; }
  [[nodiscard]] Index columns() const { return shape_.dim; }

  /// Copies some entries of a row.
  void copy(Index row, Span some, Index* to) const {
    read_(data_, row * strides_.tokens + some.begin * strides_.dim, strides_.dim, some.size(), to);
  }

  [[nodiscard]] Index operator()(Index row, Index column) const {
    Index entry = 0;
    copy(row, {column, column + 1}, &entry);
    return entry;
  }

  template <class Visit>
  void for_each_in_part(Index row, Span wanted, const Visit& visit) const {
    std::array<Index, 64> entries;
    for (Index first = wanted.begin; first < wanted.end; first += std::ssize(entries)) {
      const Span some = intersect(wanted, {first, first + std::ssize(entries)});
      copy(row, some, entries.data());
      for (Index i = 0; i < some.size(); ++i) visit(entries[static_cast<std::size_t>(i)]);
    }
  }

  /// Calls `visit` with the first `count` entries of a row, or with all.
  template <class Visit>
  void for_each_in_row(Index row, const Visit& visit, Index count = far_position) const {
    for_each_in_part(row, {0, std::min(count, columns())}, visit);
  }

 private:
  template <class Integer>
  static void read(const void* data, Index first, Index step, Index count, Index* to) {
    for (Index i = 0; i < count; ++i)
      to[i] = convert<Index>(static_cast<const Integer*>(data)[first + i * step]);
  }

  const void* data_ = nullptr;
  void (*read_)(const void*, Index, Index, Index, Index*);
  Axes shape_;
  Axes strides_;
  std::shared_ptr<const void> owner_;
};

}  // namespace nadaraya::detail
