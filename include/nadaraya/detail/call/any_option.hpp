// An option without its type. A call only lists its options, and all that reads them is compiled
// once for each type of option, not for each combination of them.
#pragma once

#include "nadaraya/detail/engine/params.hpp"

namespace nadaraya::detail {

class Settings;
template <class T>
struct Call;

/// The order in which options are bound. Those of one stage keep the caller's order.
enum class Stage { selected_keys, masks_and_modifiers, kernel, products, over_queries, never };

/// What a call can do with one type of option.
template <class T>
struct OptionTable {
  void (*note)(Settings&, void* option);
  Stage stage;
  void (*bind)(Call<T>&, const void* option) = nullptr;
  // These are null unless it is a mask; concepts/mask.hpp has their meanings.
  Span (*key_span)(const void* mask, At) = nullptr;
  bool (*may_show)(const void* mask, At) = nullptr;
  void (*check_segment)(const void* mask, const Shape&, Index batch, Span, Span) = nullptr;
};

/// Both are null for an option that is absent.
template <class T>
struct AnyOption {
  void* self = nullptr;
  const OptionTable<T>* table = nullptr;

  [[nodiscard]] bool is_mask() const { return table != nullptr && table->may_show != nullptr; }
};

template <class T>
using AnyOptions = std::span<const AnyOption<T>>;

}  // namespace nadaraya::detail
