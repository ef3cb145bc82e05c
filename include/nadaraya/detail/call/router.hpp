// Which route a call takes, and why. Fast summation alone may then decline a sequence, for its size
// or its numbers; see `profile_to_sum`.
#pragma once

#include "nadaraya/detail/call/settings.hpp"
#include "nadaraya/detail/routes/linear_time.hpp"
#include "nadaraya/detail/spatial/order.hpp"

namespace nadaraya::detail {

enum class Route {
  selected_keys,    ///< routes/selected_keys.hpp
  selected_blocks,  ///< routes/selected_blocks.hpp
  scattered_keys,   ///< as selected keys, for what a `Bias` shows; other sequences take all tiles
  linear_time,      ///< routes/linear_time.hpp, and linear_gradients.hpp
  fast_summation,   ///< routes/fast_summation.hpp; what it declines takes the next that holds
  spatial_order,    ///< routes/spatial_order.hpp
  tiles_in_reach,   ///< routes/tiles.hpp, less the tiles that adapters/reach.hpp rules out
  all_tiles,        ///< routes/tiles.hpp
};

/// Sorting a point costs as much as scoring a few hundred pairs.
inline bool is_worth_sorting(const Sequence& s) {
  return std::min(s.queries.size(), s.keys.size()) >= 1024 &&
         s.queries.size() + s.keys.size() >= 4096;
}

/// Building the boxes costs as much as scoring a few queries, and needs a few tiles to choose from.
inline bool is_worth_skipping(const Sequence& s) {
  return s.keys.size() >= 512 && s.queries.size() >= 16;
}

/// The first row that holds wins. `HasFeatures` says that the weight is phi(q) . phi(k).
template <bool HasFeatures, class T>
Route choose_route(Function function, const Params<T>& params, const Settings& settings,
                   bool may_approximate = false) {
  const Shape& shape = params.shape;
  const Reach& reach = params.kernel.reach;
  // All but these look at single pairs, and need them in their order.
  const bool wants_only_sums = (function == Function::smooth || function == Function::attention ||
                                function == Function::partial) &&
                               settings.key_totals == nullptr;
  // A bias for each key is only one more factor of its weight.
  const bool is_modified =
      params.modifiers.size() > (params.key_bias ? 1U : 0U) || settings.over_queries != nullptr;
  // A modifier can raise a weight that is merely small, but not one of 0.
  const bool has_reach = reach.radius != nullptr && (reach.is_compact || !is_modified) &&
                         0 < shape.query_dim && shape.query_dim <= most_box_columns;
  const bool sums_plain_weights = !is_modified && !params.dropout;
  const bool order_is_free =
      params.masks.empty() && sums_plain_weights && params.normalization.sinks == nullptr;
  const bool is_about_sums = wants_only_sums || function == Function::backward;

  const auto any_sequence = [&](bool (*holds)(const Sequence&)) {
    return std::any_of(params.sequences.begin(), params.sequences.end(), holds);
  };

  // Keys that a kernel has mapped are a copy of them all, and cannot be gathered.
  const bool may_gather =
      settings.over_queries == nullptr && params.keys.gather != nullptr && !HasFeatures;
  if (may_gather && settings.selected != nullptr && is_about_sums)
    return settings.selects_blocks ? Route::selected_blocks : Route::selected_keys;
  if (may_gather && wants_only_sums && params.screen != nullptr && !has_reach && !may_approximate &&
      std::any_of(params.sequences.begin(), params.sequences.end(),
                  [&](const Sequence& s) { return params.screen->is_scattered(s); }))
    return Route::scattered_keys;
  if constexpr (HasFeatures) {
    if (is_about_sums && sums_plain_weights && params.modifiers.empty() &&
        shows_growing_prefixes(params))
      return Route::linear_time;
  }
  const bool hides_at_most_itself = params.masks.size() == (settings.leaves_one_out ? 1U : 0U);
  if (may_approximate && is_about_sums && sums_plain_weights && hides_at_most_itself)
    return Route::fast_summation;
  const bool searches = function == Function::top_keys;
  const bool may_sort =
      searches ? hides_at_most_itself && (params.modifiers.empty() || !reach.is_compact)
               : is_about_sums && order_is_free;
  if (has_reach && may_sort && shape.query_dim <= most_ordered_columns &&
      any_sequence(is_worth_sorting))
    return Route::spatial_order;
  // A key of no weight can still be among the top ones.
  if (function == Function::scores || (searches && reach.is_compact)) return Route::all_tiles;
  if (has_reach && any_sequence(is_worth_skipping)) return Route::tiles_in_reach;
  return Route::all_tiles;
}

/// Marks the sequences that sort or skip on a route. Each does what it would in a call of its own.
inline bool mark_sequences(Route route, std::span<Sequence> sequences) {
  if (route != Route::spatial_order && route != Route::tiles_in_reach) return false;
  for (Sequence& sequence : sequences) {
    sequence.skips_by_reach = is_worth_skipping(sequence);
    sequence.is_sorted_in_space = route == Route::spatial_order && is_worth_sorting(sequence);
  }
  return true;
}

}  // namespace nadaraya::detail
