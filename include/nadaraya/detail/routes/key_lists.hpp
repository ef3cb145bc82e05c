// What the routes for listed keys share.
#pragma once

#include "nadaraya/detail/engine/params.hpp"
#include "nadaraya/masks/selected.hpp"

namespace nadaraya::detail {

/// Keeps the indices that lie among `keys`, in rising order and each once, and returns how many.
/// `bits` has room for `count` words.
NADARAYA_LAZY
Index sort_selection(Index* indices, Index count, Span keys, std::uint64_t* bits) {
  Index* end = std::remove_if(indices, indices + count, [=](Index i) { return !keys.contains(i); });
  const Index words = divide_up(keys.size(), 64);
  if (words > count) {
    std::sort(indices, end);
    return std::unique(indices, end) - indices;
  }
  // A bit for each key sorts them in a tenth of the time.
  std::fill_n(bits, words, 0);
  for (const Index* index = indices; index < end; ++index) {
    const auto bit = static_cast<std::uint64_t>(*index - keys.begin);
    bits[bit / 64] |= std::uint64_t{1} << bit % 64;
  }
  end = indices;
  for (Index word = 0; word < words; ++word) {
    for (std::uint64_t rest = bits[word]; rest != 0; rest &= rest - 1)
      *end++ = keys.begin + 64 * word + std::countr_zero(rest);
  }
  return end - indices;
}

/// One query, on the keys that lie at `place` among the rising `indices`. Their positions are
/// written to the same place.
inline Sequence listed_sequence(const Sequence& whole, Index query, Span place,
                                const Index* indices, Index* positions) {
  Sequence own{whole.batch,
               {query, query + 1},
               place,
               whole.position_of_query(query),
               positions + place.begin};
  for (Index i = place.begin; i < place.end; ++i) {
    positions[i] = whole.position_of_key(indices[i]);
    if (!whole.ordered_keys().contains(indices[i])) ++own.unordered_keys;
  }
  own.item = whole.item;
  own.whole = &whole;
  own.key_indices = indices;
  return own;
}

/// The lists are a call's first mask, and their routes need not ask it.
template <class T>
Params<T> without_lists(Params<T> params) {
  params.masks = params.masks.subspan(1);
  params.order_tasks = nullptr;
  return params;
}

}  // namespace nadaraya::detail
