// The addresses of the rows that a product reads where they lie, and of those that follow.
//
// A processor's own prefetching stops at each page, and falls behind a loop that also computes. So
// while a product reads a row, it asks for the one some 10 KiB later. Memory then stays busy,
// whether the rows are contiguous, token-major or in pages.
#pragma once

#include "nadaraya/detail/ops/packing.hpp"

namespace nadaraya::detail {

/// The rows that a product reads, and the first of those that the next one will.
struct StreamedRows {
  static constexpr Index most_ahead = 64;

  StoredRows rows;
  StoredRows next = {};
  Index next_count = 0;
  bool is_cold = true;  // whether no product before has asked for the first rows
};

/// Asks for all of four rows.
NADARAYA_INLINE void prefetch_four(const std::byte* const* rows, Index bytes) {
  const auto at = [=](Index offset) NADARAYA_INLINE_LAMBDA {
    NADARAYA_UNROLL
    for (int j = 0; j < 4; ++j) prefetch_line<true>(rows[j], offset);
  };
  for (Index offset = 0; offset < bytes - 1; offset += 64) at(offset);
  at(bytes - 1);
}

/// Asks for so many bytes of a row. Under a line's worth, the neighbouring parts cover the rest.
template <Index Bytes>
NADARAYA_INLINE void prefetch_part(const std::byte* row, Index offset) {
  auto start = reinterpret_cast<std::uintptr_t>(row) + static_cast<std::uintptr_t>(offset);
  if constexpr (Bytes >= 64) NADARAYA_FORGET(start);
  prefetch_line<true>(start);
  NADARAYA_UNROLL
  for (Index i = 64; i <= Bytes; i += 64)
    prefetch_line<true>(start + static_cast<std::uintptr_t>(i + 64 > Bytes ? Bytes - 1 : i));
}

/// The `offset` for the part that has the bytes from `begin` to `end`.
template <Index Bytes>
constexpr Index offset_of_part(Index begin, Index end) {
  return Bytes >= 64 ? begin : begin == 0 ? 0 : end - 1;
}

/// Whether a product does so little with each byte that it is better left to the processor's own
/// prefetching, on four far-apart streams of rows.
inline bool suits_streams(const StoredRows& b, Index bytes, Index rows_of_a) {
  const bool are_adjacent = b.row_stride * b.element_bytes == bytes;
  return b.addresses == nullptr && (bytes >= 2048 || (rows_of_a == 1 && are_adjacent));
}

struct RowList {
  static constexpr Index most_rows = 256;

  /// After those of the product come the rows that follow, and then the last one again.
  const std::byte* rows[most_rows + StreamedRows::most_ahead + 8];
  const std::byte* const* later;  // the row to prefetch while each is read

  /// Lists up to `most_rows` from `first` on, of the `total` that the product reads in runs of so
  /// many rows, a power of two.
  NADARAYA_LAZY
  NADARAYA_ONCE void fill(const StreamedRows& from, Index first, Index total, Index bytes,
                          Index run) {
    // A few rows are likely to be in a cache already.
    Index distance = total + from.next_count < 64 ? 0 : StreamedRows::most_ahead;
    while (distance > std::max<Index>(run, 8) && distance * bytes > Index{10} << 10) distance /= 2;
    const Index wanted = ((std::min(most_rows, total - first) + run - 1) & -run) + distance;
    const Index own = std::min(wanted, total - first);
    const Index more = std::min(wanted - own, from.next_count);
    list(from.rows, first, own, rows);
    list(from.next, 0, more, rows + own);
    if (own > 0) std::fill(rows + own + more, rows + wanted, rows[own + more - 1]);
    later = rows + distance;
    if (distance == 0) return;
    // Translating the address of a new page can take longer than reading it. Here many overlap.
    for (Index i = distance; i < own + more; i += 8) prefetch_line<true>(rows[i], 0);
    if (!from.is_cold || first > 0) return;
    for (Index i = 0; i < distance; i += 4) prefetch_four(rows + i, bytes);
  }

  /// Writes the addresses of some rows, and up to seven more.
  static void list(const StoredRows& from, Index first, Index count, const std::byte** to) {
    if (from.addresses != nullptr) return void(std::copy_n(from.addresses + first, count, to));
    if (count == 0) return;
    const auto step = static_cast<std::uint64_t>(from.row_stride * from.element_bytes);
    const std::uint64_t start = reinterpret_cast<std::uintptr_t>(from.address(first));
    Vector<std::uint64_t, 2> pair{start, start + step};
    for (Index i = 0; i < count; i += 8) {
      NADARAYA_UNROLL
      for (Index j = 0; j < 8; j += 2, pair = pair + 2 * step)
        std::memcpy(static_cast<void*>(to + i + j), &pair, sizeof(pair));
    }
  }
};

}  // namespace nadaraya::detail
