// A page of a KV cache: the rows of a fixed number of slots, for all heads. It knows no format.
#pragma once

#include <cstring>

#include "nadaraya/core/workspace.hpp"

namespace nadaraya::detail {

/// Keys are part 0, and values part 1. Values that lie in the keys have rows of no bytes.
struct PageLayout {
  Index heads;
  Index tokens;
  std::array<Index, 2> row_bytes;
};

/// Each head has its keys and then its values.
class Page {
 public:
  explicit Page(const PageLayout& layout)
      : layout_(layout), data_(memory_.reserve<std::byte>(layout.heads * head_bytes())) {}
  Page(const Page&) = delete;
  Page& operator=(const Page&) = delete;

  [[nodiscard]] Index bytes() const { return memory_.bytes(); }

  [[nodiscard]] std::byte* row(std::size_t part, Index head, Index slot) const {
    return data_ + head * head_bytes() + (part == 1 ? layout_.tokens * layout_.row_bytes[0] : 0) +
           slot * layout_.row_bytes[part];
  }

  /// Copies the slots `used` of a page to `slot` and on. The two ranges may overlap.
  void copy(Index slot, const Page& from, Span used) const noexcept {
    for (Index head = 0; head < layout_.heads; ++head) {
      for (std::size_t part = 0; part < 2; ++part) {
        std::memmove(row(part, head, slot), from.row(part, head, used.begin),
                     static_cast<std::size_t>(used.size() * layout_.row_bytes[part]));
      }
    }
  }

 private:
  [[nodiscard]] Index head_bytes() const {
    return layout_.tokens * (layout_.row_bytes[0] + layout_.row_bytes[1]);
  }

  PageLayout layout_;
  Buffer memory_;
  std::byte* data_;
};

}  // namespace nadaraya::detail
