// Turns a kernel's reach into a choice of tiles.
#pragma once

#include "nadaraya/concepts/kernel.hpp"
#include "nadaraya/detail/engine/schedule.hpp"

namespace nadaraya::detail {

/// For each key head of a sequence: a tree of boxes, and the largest |value| in each column. The
/// tree counts the sequence's keys from 0.
class KeyBoxes {
 public:
  template <class T>
  KeyBoxes(const Params<T>& params, const Sequence& sequence, Arena& memory)
      : shape_(params.shape),
        keys_(sequence.keys.size()),
        nodes_(2 * BoxTree::leaves_for(keys_)),
        has_peaks_(params.key_bias || is_for_each_key(params.kernel.reach.bandwidth)),
        boxes_(memory.take<Extent>(shape_.kv_heads * nodes_ * shape_.query_dim)),
        peaks_(memory.take<KeyPeaks>(has_peaks_ ? shape_.kv_heads * nodes_ : 0)),
        value_sizes_(memory.take<double>(shape_.kv_heads * parts() * shape_.value_dim)) {}

  /// They are built in parts of so many keys, each a task.
  static constexpr Index part_keys = 4096;
  [[nodiscard]] Index parts() const { return divide_up(keys_, part_keys); }

  [[nodiscard]] BoxTree tree(Index head) const {
    return {boxes_ + head * nodes_ * shape_.query_dim, keys_, shape_.query_dim,
            has_peaks_ ? peaks_ + head * nodes_ : nullptr};
  }
  /// The largest |value| in each column of one part. Part 0 ends up with those of the whole head.
  [[nodiscard]] double* value_sizes(Index head, Index part = 0) const {
    return value_sizes_ + (head * parts() + part) * shape_.value_dim;
  }

 private:
  const Shape& shape_;
  Index keys_;
  Index nodes_;
  bool has_peaks_;
  Extent* boxes_;
  KeyPeaks* peaks_;
  double* value_sizes_;
};

template <class T>
void add_peaks(const Params<T>& params, const BoxTree& tree, const Sequence& sequence,
               Index kv_head, Span keys) {
  const Bandwidth* const bandwidth = params.kernel.reach.bandwidth;
  const Index group = params.shape.group();
  for (Index key = keys.begin; key < keys.end; ++key) {
    const double width = is_for_each_key(bandwidth)
                             ? unit_at(bandwidth, 0, 0, sequence.row_of_key(params.shape, key))
                             : 1;
    for (Index head = kv_head * group; head < (kv_head + 1) * group; ++head) {
      const double bias = params.key_bias ? params.key_bias->get(sequence.batch, head, 0, key) : 0;
      tree.add(key - sequence.keys.begin, {is_finite(bias) ? bias : KeyPeaks{}.bias, width});
      if (!is_finite(bias) && !is_minus_infinity(bias))
        tree.add(key - sequence.keys.begin, 0, bias);
    }
  }
}

template <class T>
void add_to_boxes(const Params<T>& params, const KeyBoxes& boxes, const Sequence& sequence,
                  Index head, Span keys, const Packed<T>& rows) {
  const BoxTree tree = boxes.tree(head);
  const Index first = keys.begin - sequence.keys.begin;
  params.copy_keys(sequence.batch, head, keys, rows);
  for (Index i = 0; i < keys.size(); ++i) {
    for (Index c = 0; c < params.shape.query_dim; ++c) tree.add(first + i, c, *rows.address(i, c));
  }
  if (tree.has_peaks()) add_peaks(params, tree, sequence, head, keys);
  if (params.kernel.reach.is_compact) return;
  double* const sizes = boxes.value_sizes(head, first / KeyBoxes::part_keys);
  params.copy_values(sequence.batch, head, keys, rows);
  for (Index i = 0; i < keys.size(); ++i) {
    for (Index c = 0; c < params.shape.value_dim; ++c) {
      const double value = *rows.address(i, c);
      if (is_finite(value)) sizes[c] = std::max(sizes[c], std::abs(value));
      // A weight below rounding still passes on a value that is not finite.
      if (!is_finite(value)) tree.add(first + i, 0, value);
    }
  }
}

template <class T>
void build_key_boxes(const Params<T>& params, WorkspaceLoan& workspace) {
  const Shape& shape = params.shape;
  Arena memory = workspace.arena_for(Use::boxes, [&](Arena& sizes) {
    for (const Sequence& s : params.sequences) {
      if (s.skips_by_reach) KeyBoxes(params, s, sizes);
    }
  });
  constexpr Index chunk = most_tile_keys<T>;
  const Index stride = round_up(std::max(shape.query_dim, shape.value_dim), line<T>);
  const auto lay_out = [=](Arena& own) { return own.take<T>(chunk * stride); };
  for (Sequence& s : params.sequences) {
    if (!s.skips_by_reach) continue;
    s.key_boxes = memory.take<std::byte>(0);
    const KeyBoxes boxes(params, s, memory);
    const Index parts = boxes.parts();
    std::fill_n(boxes.value_sizes(0), shape.kv_heads * parts * shape.value_dim, 0.0);
    for (Index head = 0; head < shape.kv_heads; ++head) boxes.tree(head).clear();
    run_tasks(params.executor, workspace, shape.kv_heads * parts,
              static_cast<double>(shape.kv_heads * s.keys.size() * stride), lay_out,
              [&](Index task, Arena& own) {
                const Packed<T> rows{lay_out(own), stride};
                const Span keys = Tiling::piece(s.keys, KeyBoxes::part_keys, task % parts);
                for (Index first = keys.begin; first < keys.end; first += chunk)
                  add_to_boxes(params, boxes, s, task / parts,
                               intersect(keys, {first, first + chunk}), rows);
              });
    for (Index head = 0; head < shape.kv_heads; ++head) {
      boxes.tree(head).join_leaves();
      double* const sizes = boxes.value_sizes(head);
      for (Index i = shape.value_dim; i < parts * shape.value_dim; ++i)
        sizes[i % shape.value_dim] = std::max(sizes[i % shape.value_dim], sizes[i]);
    }
  }
}

template <class T>
QueryBox box_of_queries(const Params<T>& params, const Block& block, const Rows<T>& queries) {
  const Bandwidth* const bandwidth = params.kernel.reach.bandwidth;
  const Index units = bandwidth != nullptr && bandwidth->is_per_query() ? block.queries.size() : 1;
  QueryBox box;
  for (Index c = 0; c < params.shape.query_dim; ++c) {
    for (Index row = 0; row < queries.rows; ++row)
      widen(box.extents.data(), params.shape.query_dim, c, queries.row(row)[c]);
    double& unit = box.units[static_cast<std::size_t>(c)];
    for (Index i = 0; i < units; ++i) {
      const Index row = block.sequence->row_of_query(params.shape, block.queries.begin + i);
      unit = is_for_each_key(bandwidth) ? 1 : std::max(unit, unit_at(bandwidth, row, c));
    }
  }
  return box;
}

/// The log of the largest weight w at which a key adds no more to any sum of any row than that sum
/// already holds. It is never below the weight that counts as 0.
template <class T>
double log_weight_held(const RunningSums<T>& sums, Index rows, const double* largest_terms) {
  double least = std::numeric_limits<double>::max();
  for (Index row = 0; row < rows; ++row) {
    double held = sums.total[row];
    for (Index c = 0; c < sums.width; ++c) {
      const double sum = std::abs(sums.values[row * sums.stride + c]);
      if (sum < held * largest_terms[c]) held = sum / largest_terms[c];
    }
    // The exponent is accurate enough, and saves a `log`.
    const auto exponent = static_cast<int>((bits_of(held) & exponent_bits<double>) >> 52U) - 1023;
    least = std::min(least, sums.running_max[row] +
                                std::numbers::ln2 * std::max(exponent, least_weight_exponent<T>));
  }
  return least;
}

/// Visits the tiles in reach. The keys that it skips add up to less than the rounding of any sum.
template <class T>
void for_each_tile_in_reach(const Schedule<T>& schedule, const Block& block, const Rows<T>& queries,
                            Index most_keys, const SumsSoFar<T>* so_far, Callback<Span> visit) {
  if (block.keys.empty()) return;
  const Params<T>& params = schedule.params;
  const Sequence& sequence = *block.sequence;
  Arena memory{sequence.key_boxes};
  const KeyBoxes boxes(params, sequence, memory);
  const double margin =
      std::log(std::numeric_limits<T>::epsilon() / 4 / static_cast<double>(sequence.keys.size()));
  const auto find_least = [&](double& least) {
    if (so_far->least_scores != nullptr) {
      const T score = *std::min_element(so_far->least_scores, so_far->least_scores + queries.rows);
      // The margin covers the rounding of the profile.
      if (score > std::numeric_limits<T>::lowest())
        least = score - 16 * std::numeric_limits<T>::epsilon() * (1 + std::abs(double{score}));
      return;
    }
    const double* const terms =
        so_far->largest_terms != nullptr ? so_far->largest_terms : boxes.value_sizes(block.kv_head);
    const double held = log_weight_held(so_far->sums, queries.rows, terms);
    if (held > std::numeric_limits<T>::lowest()) least = held + margin - so_far->log_largest_factor;
  };
  const Index first = sequence.keys.begin;
  const BoxTree tree = boxes.tree(block.kv_head);
  const QueryBox box = box_of_queries(params, block, queries);
  ReachSearch(params.kernel.reach, tree, box)
      .run({block.keys.begin - first, block.keys.end - first}, most_keys, find_least,
           so_far != nullptr && so_far->is_final, [&](Span run) {
             visit({first + run.begin, first + run.end});
           });
}

template <class T>
inline constexpr Skipping<T> skipping{build_key_boxes<T>, for_each_tile_in_reach<T>};

/// Gives a bound kernel the reach that K declares, if any.
template <class T, class K>
void bind_reach(const K& kernel, TileKernel<T>& bound) {
  constexpr bool is_compact = requires { kernel.reach(); };
  bound.reach = {&kernel, nullptr, bandwidth_of(kernel), is_compact};
  if constexpr (is_compact || (GivesLogWeight<K, T> && requires { kernel.reach_at(0.0); })) {
    bound.skipping = &skipping<T>;
    bound.reach.radius = [](const void* self, [[maybe_unused]] double log_weight) -> double {
      if constexpr (is_compact) {
        return static_cast<const K*>(self)->reach();
      } else {
        return static_cast<const K*>(self)->reach_at(log_weight);
      }
    };
    if constexpr (!is_compact) {
      bound.reach.log_weight = [](const void* self, double squared) -> double {
        using P = Pack<T, Baseline>;
        return P(profile<T>(*static_cast<const K*>(self), P(std::min(squared, 1e30)))).value[0];
      };
    }
  }
}

}  // namespace nadaraya::detail
