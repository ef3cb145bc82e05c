// Views whose scalar type is known only at run time.
#pragma once

#include <cstddef>

#include "nadaraya/core/footprint.hpp"
#include "nadaraya/core/heads.hpp"
#include "nadaraya/core/shape.hpp"

namespace nadaraya::detail {

enum class ScalarType { single, twice, half, bfloat16 };

template <Real S>
inline constexpr ScalarType scalar_type = std::same_as<S, float>         ? ScalarType::single
                                          : std::same_as<S, double>      ? ScalarType::twice
                                          : std::same_as<S, Eigen::half> ? ScalarType::half
                                                                         : ScalarType::bfloat16;

/// Any `Heads` view of real numbers. Whoever writes to it has checked that its source was writable.
struct AnyView {
  std::byte* data = nullptr;
  Axes shape;
  Axes strides;
  Index element_bytes = 0;
  ScalarType type = ScalarType::single;

  AnyView() = default;
  template <class S>
  AnyView(const Heads<S>& view)
      : data(reinterpret_cast<std::byte*>(const_cast<std::remove_const_t<S>*>(view.data()))),
        shape(view.shape()),
        strides(view.strides()),
        element_bytes(sizeof(S)),
        type(scalar_type<std::remove_const_t<S>>) {}

  [[nodiscard]] bool empty() const {
    return shape.batch == 0 || shape.heads == 0 || shape.tokens == 0 || shape.dim == 0;
  }

  [[nodiscard]] std::byte* address(Index batch, Index head, Index token, Index column = 0) const {
    if (data == nullptr) return nullptr;
    return data + element_bytes * (batch * strides.batch + head * strides.heads +
                                   token * strides.tokens + column * strides.dim);
  }

  /// Calls `visitor` with a pointer of the right type to an element.
  template <class Visitor>
  NADARAYA_INLINE auto visit(std::byte* element, const Visitor& visitor) const {
    if (type == ScalarType::single) return visitor(reinterpret_cast<float*>(element));
    if (type == ScalarType::twice) return visitor(reinterpret_cast<double*>(element));
    if (type == ScalarType::half) return visitor(reinterpret_cast<Eigen::half*>(element));
    return visitor(reinterpret_cast<Eigen::bfloat16*>(element));
  }

  [[nodiscard]] double get(Index batch, Index head, Index token, Index column) const {
    return visit(address(batch, head, token, column),
                 [](auto* element) { return convert<double>(*element); });
  }

  void set(Index batch, Index head, Index token, Index column, double value) const {
    visit(address(batch, head, token, column),
          [&]<class S>(S* element) { *element = convert<S>(value); });
  }
};

NADARAYA_ONCE inline Footprint footprint_of(const void* data, const Axes& shape,
                                            const Axes& strides, Index element_bytes) {
  if (shape.batch == 0 || shape.heads == 0 || shape.tokens == 0 || shape.dim == 0) return {};
  Footprint footprint = footprint_of(data, shape.dim, strides.dim, element_bytes);
  footprint.extend(shape.tokens, strides.tokens * element_bytes);
  footprint.extend(shape.heads, strides.heads * element_bytes);
  footprint.extend(shape.batch, strides.batch * element_bytes);
  return footprint;
}

inline Footprint footprint_of(const AnyView& view) {
  return footprint_of(view.data, view.shape, view.strides, view.element_bytes);
}

template <class S>
Footprint footprint_of(const Heads<S>& view) {
  return footprint_of(view.data(), view.shape(), view.strides(), sizeof(S));
}

inline bool may_overlap(const AnyView& a, const AnyView& b) {
  return may_overlap(footprint_of(a), footprint_of(b));
}

/// Refuses a view to write to in which two elements may be one: each stride has to step over all
/// that the smaller strides cover.
NADARAYA_ONCE inline void check_distinct_elements(const char* call, const AnyView& view) {
  if (view.empty()) return;
  const std::array sizes{view.shape.batch, view.shape.heads, view.shape.tokens, view.shape.dim};
  const std::array steps{std::abs(view.strides.batch), std::abs(view.strides.heads),
                         std::abs(view.strides.tokens), std::abs(view.strides.dim)};
  for (std::size_t axis = 0; axis < 4; ++axis) {
    Index covered = 0;
    for (std::size_t other = 0; other < 4; ++other) {
      if (other != axis && steps[other] <= steps[axis])
        covered += (sizes[other] - 1) * steps[other];
    }
    require(sizes[axis] == 1 || steps[axis] > covered, call,
            "the output overlaps itself: its strides are [", view.strides.batch, ", ",
            view.strides.heads, ", ", view.strides.tokens, ", ", view.strides.dim, "]");
  }
}

/// The strides with which a view of a number for each pair is read: an axis of size 1 broadcasts.
inline Axes broadcast_strides(const Axes& shape, const Axes& strides) {
  return {shape.batch == 1 ? 0 : strides.batch, shape.heads == 1 ? 0 : strides.heads,
          shape.tokens == 1 ? 0 : strides.tokens, shape.dim == 1 ? 0 : strides.dim};
}

/// A matrix needs a column for each key, or a column vector of keys would pass as one of queries.
NADARAYA_ONCE inline void check_pair_table(const Shape& call, const char* name, const Axes& table,
                                           bool is_matrix) {
  const auto fits = [](Index size, Index needed) { return size == needed || size == 1; };
  if (is_matrix) {
    require(fits(table.tokens, call.queries) && table.dim == call.keys, call.call, name,
            " must be queries x keys (", call.queries, " x ", call.keys,
            ") or one row of keys, but is ", table.tokens, " x ", table.dim);
  }
  require(fits(table.batch, call.batch) && fits(table.heads, call.heads) &&
              fits(table.tokens, call.queries) && fits(table.dim, call.keys),
          call.call, name, " must be [batch, heads, queries, keys] = [", call.batch, ", ",
          call.heads, ", ", call.queries, ", ", call.keys, "], or 1 on any axis, but is [",
          table.batch, ", ", table.heads, ", ", table.tokens, ", ", table.dim, "]");
}

}  // namespace nadaraya::detail
