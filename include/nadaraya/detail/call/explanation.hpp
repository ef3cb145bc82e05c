// Puts a call's route and products into words, from the same decisions that would run it.
#pragma once

#include <string>

#include "nadaraya/detail/call/results.hpp"

namespace nadaraya::detail {

inline const char* words_for(Route route) {
  switch (route) {
    case Route::selected_keys:
      return "each query meets only its selected keys";
    case Route::selected_blocks:
      return "each query meets only its selected blocks";
    case Route::scattered_keys:
      return "each query meets only the keys that the Bias shows";
    case Route::linear_time:
      return "linear time, with the keys folded into a state";
    case Route::fast_summation:
      return "fast summation";
    case Route::spatial_order:
      return "tiles in reach, after sorting the points in space";
    case Route::tiles_in_reach:
      return "tiles in reach";
    default:
      return "all tiles that the masks show";
  }
}

inline const char* words_for(Way way) {
  switch (way) {
    case Way::thin:
    case Way::thin_by_columns:
      return "exact, on the rows where they lie";
    case Way::integers_16:
      return "on integers of 16 bits, packed";
    case Way::integers_8:
      return "on integers of 8 bits, packed";
    case Way::stored_integers:
      return "on the stored integers, where they lie";
    default:
      return "exact, on packed rows";
  }
}

/// Whether the option X is among the arguments, and not an empty optional.
template <class X>
bool is_given(const auto&... arguments) {
  [[maybe_unused]] const auto is_it = []<class Given>([[maybe_unused]] const Given& argument) {
    if constexpr (is_optional<Given> && std::same_as<OptionType<Given>, X>) {
      return argument.has_value();
    } else {
      return std::same_as<Given, X>;
    }
  };
  return (false || ... || is_it(arguments));
}

/// `Text` is an `Explanation`. The flags say which of the two options the call has.
template <class Text>
struct Explain {
  Text& text;
  bool has_bits;
  bool has_tolerance;

  template <class T, class Keys>
  void operator()(Call<T>& call, const Keys& /*keys*/) const {
    if (call.route != Route::fast_summation) {
      if (has_tolerance)
        add(text.unused,
            "Tolerance needs a kernel of the distance, no Dropout or KeyTotals, no modifier but a "
            "Bias of one row, and no mask but LeaveOneOut");
      return describe(call);
    }
    const std::size_t all = call.params.sequences.size();
    std::size_t declined = 0;
    sum_fast<T>(call, nullptr, [&] {
      declined = call.params.sequences.size();
      add(text.unused,
          "Tolerance needs 1 to 3 columns, finite data, a kernel that falls with the distance and "
          "has the same bandwidth for all queries and keys, 32 queries, 512 keys, 524,288 pairs, "
          "and a value "
          "above rounding");
      describe(call);
    });
    if (declined < all) describe_without_tiles(Route::fast_summation);
  }

 private:
  /// Sequences of a batch may differ. Each answer is given once.
  static void add(std::string& to, const char* words) {
    if (to.find(words) == std::string::npos) to += (to.empty() ? "" : "; ") + std::string(words);
  }

  void describe_without_tiles(Route route) const {
    add(text.route, words_for(route));
    add(text.scores, "none");
    add(text.sums, "none");
    if (has_bits) add(text.unused, "ProductBits does not apply on this route");
  }

  template <class T>
  void describe(Call<T>& call) const {
    if (call.route == Route::linear_time) return describe_without_tiles(call.route);
    if (call.route != Route::scattered_keys) add(text.route, words_for(call.route));
    const Params<T>& params = call.params;
    const Shape& shape = params.shape;
    if (has_no_widths(shape)) return;
    const Tiling tiling(shape, params.sequences, sizeof(T), BlockSize::balanced);
    for (const Sequence& sequence : params.sequences) {
      if (sequence.queries.empty() || sequence.keys.empty()) continue;
      Index rows = sequence.block_queries * shape.group();
      Span keys = Tiling::piece(sequence.keys, tiling.tile_keys, 0);
      RowAddresses addresses;
      StoredKeys<T> stored;
      const bool is_scattered =
          call.route == Route::scattered_keys && params.screen->is_scattered(sequence);
      if (call.route == Route::scattered_keys)
        add(text.route, words_for(is_scattered ? call.route : Route::all_tiles));
      if (is_scattered || call.route == Route::selected_keys) {
        rows = shape.group();
        const Index listed =
            is_scattered ? params.screen->row(sequence.batch, {0, sequence.queries.begin, 0}).count
                         : ListReader(*call.settings.selected).length();
        keys = Tiling::piece(keys, std::max<Index>(1, listed), 0);
        stored =
            params.keys.gather(params.keys.self, sequence.batch, 0, {&keys.begin, 1}, addresses);
      } else {
        if (call.route == Route::selected_blocks)
          shrink_to_cell(shape, ListReader(*call.settings.selected), sequence, rows, keys);
        stored = params.keys.locate(params.keys.self, sequence.batch, 0, keys, addresses);
      }
      Products ways = params.precision.choose(shape, rows, keys.size(), stored);
      if (!params.kernel.takes_dots) ways.keys = Way::packed;
      add(text.scores, words_for(ways.keys));
      add(text.sums, words_for(ways.values));
      if (has_bits && !is_rounded(ways.keys) && !is_rounded(ways.values))
        add(text.unused, why_exact(params, rows, keys.size()));
    }
  }

  /// To the rows and the keys of an average cell.
  static void shrink_to_cell(const Shape& shape, const ListReader& lists, const Sequence& sequence,
                             Index& rows, Span& keys) {
    const CellPlan plan(shape, lists, sequence);
    const Index askers = plan.chunk_queries * lists.length() / plan.blocks.size();
    rows = plan.members * (plan.is_by_blocks ? askers : 1);
    keys = Tiling::piece(
        keys, plan.is_by_blocks ? lists.block() : std::max<Index>(1, plan.listed_keys), 0);
  }

  template <class T>
  static const char* why_exact(const Params<T>& params, Index rows, Index keys) {
    if (std::same_as<T, double>) return "ProductBits does not apply to double";
    if (!params.is_logarithmic()) return "ProductBits does not apply to a kernel of plain weights";
    if (keys < least_rounded_keys) return "ProductBits needs 64 keys";
    // A tile that every way on integers would take.
    const Factor wide{64, Access::by_rows, true};
    const Precision<T>& precision = params.precision;
    const Products best =
        choose_products({rows, keys, wide, wide, precision.bits}, precision.processor);
    if (!is_rounded(best.values)) return "ProductBits gains nothing on this processor";
    return rows < least_rounded_rows
               ? "ProductBits needs 48 query rows for each key head, or a format of integers"
               : "ProductBits needs heads of 32 columns";
  }
};

}  // namespace nadaraya::detail
