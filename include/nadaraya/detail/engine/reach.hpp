// Finds the keys within a kernel's reach of a block of queries, by a tree of bounding boxes over
// runs of consecutive keys. It skips the more, the closer together consecutive points lie.
#pragma once

#include "nadaraya/detail/engine/box_tree.hpp"
#include "nadaraya/detail/engine/problem.hpp"

namespace nadaraya::detail {

/// Sets its argument to the log of a kernel weight w with this property: in each sum that the block
/// keeps, a key of weight w adds no more than that sum already holds. A far key with a large value
/// or sample weight can matter where its kernel weight alone would not.
using Floor = Callback<double&>;

/// log |x| rounded down to a power of two, which is close enough for a floor and takes no `log`. It
/// stops at the weight that counts as 0 beside a weight of 1.
template <class T>
double log_floor(double x) {
  const auto exponent = static_cast<int>((bits_of(x) & exponent_bits<double>) >> 52U) - 1023;
  return std::numbers::ln2 * std::max(exponent, by_precision<T>(-100, -900));
}

/// A tree for each batch item and key head, or none where the kernel has no reach or it would not
/// pay.
template <class T>
class KeyBoxes {
 public:
  KeyBoxes(const Problem<T>& problem, WorkspaceLoan& workspace) : shape_(problem.shape) {
    if (problem.has_reach()) (this->*problem.kernel.skipping->build)(problem, workspace);
  }

  void build(const Problem<T>& problem, WorkspaceLoan& workspace) {
    if (shape_.query_dim == 0 || shape_.query_dim > most_box_columns || shape_.keys < 512 ||
        shape_.queries < 16)
      return;
    tree_size_ = 2 * BoxTree::leaves_for(shape_.keys) * shape_.query_dim;
    boxes_ = workspace.reserve<Extent>(Use::boxes, shape_.batch * shape_.kv_heads * tree_size_);
    const Index sizes = shape_.batch * shape_.kv_heads * shape_.value_dim;
    value_sizes_ = workspace.reserve<double>(Use::value_sizes, sizes);
    std::fill_n(value_sizes_, sizes, 0.0);
    T* const scratch =
        workspace.reserve<T>(Use::workers, std::max(shape_.query_dim, shape_.value_dim) * chunk);
    for (Index i = 0; i < shape_.batch * shape_.kv_heads; ++i) tree(0, i).clear();
    for (const Sequence& sequence : problem.sequences) {
      for (Index head = 0; head < shape_.kv_heads; ++head)
        add_keys(problem, sequence, head, scratch);
    }
    for (Index i = 0; i < shape_.batch * shape_.kv_heads; ++i) tree(0, i).join_leaves();
  }

  [[nodiscard]] bool exist() const { return boxes_ != nullptr; }

  [[nodiscard]] BoxTree tree(Index batch, Index head) const {
    return {boxes_ + (batch * shape_.kv_heads + head) * tree_size_, shape_.keys, shape_.query_dim};
  }

  /// The largest finite |value| in each column.
  [[nodiscard]] double* value_sizes(Index batch, Index head) const {
    return value_sizes_ + (batch * shape_.kv_heads + head) * shape_.value_dim;
  }

 private:
  static constexpr Index chunk = 256;

  void add_keys(const Problem<T>& problem, const Sequence& sequence, Index head, T* scratch) const {
    const BoxTree boxes = tree(sequence.batch, head);
    const Panels<T> columns{scratch, chunk, line<T>};
    for (Index first = sequence.keys.begin; first < sequence.keys.end;) {
      const KeyRun run =
          problem.locate(sequence.batch, head, {first, std::min(first + chunk, sequence.keys.end)});
      problem.keys.key_reader->pack(run.keys.transposed(), shape_.query_dim, run.count, 1, columns);
      for (Index column = 0; column < shape_.query_dim; ++column) {
        for (Index key = 0; key < run.count; ++key)
          boxes.add(first + key, column, scratch[column * chunk + key]);
      }
      // A weight below rounding still passes on a value that is not finite.
      const Index value_dim = problem.kernel.is_compact ? 0 : shape_.value_dim;
      problem.keys.value_reader->pack(run.values.transposed(), value_dim, run.count, 1, columns);
      double* const sizes = value_sizes(sequence.batch, head);
      for (Index column = 0; column < value_dim; ++column) {
        for (Index key = 0; key < run.count; ++key) {
          const double value = scratch[column * chunk + key];
          if (is_finite(value)) {
            sizes[column] = std::max(sizes[column], std::abs(value));
          } else {
            boxes.add(first + key, 0, value);
          }
        }
      }
      first += run.count;
    }
  }

  Shape shape_;
  Extent* boxes_ = nullptr;
  double* value_sizes_ = nullptr;
  Index tree_size_ = 0;
};

/// The order in which a block visits its keys, a tile at a time.
template <class T>
class KeyRoute {
 public:
  KeyRoute(const Problem<T>& problem, const KeyBoxes<T>& boxes)
      : problem_(&problem), boxes_(&boxes) {}

  /// With a floor, keys are left out that all together add less than the rounding of any sum.
  void start(const Sequence& sequence, Index kv_head, Span keys, std::span<const Row> rows,
             const Panels<T>& queries, const Floor* floor) {
    legs_ = {keys, Span{}, Span{}};
    leg_ = 0;
    skips_ = boxes_->exist() && !keys.empty() && (floor != nullptr || problem_->kernel.is_compact);
    kv_head_ = kv_head;
    floor_ = floor;
    reach_ = 1e152;
    if (skips_) (this->*problem_->kernel.skipping->aim)(sequence, rows, queries);
  }

  /// Finds the box of the queries, and the order of the keys.
  void aim(const Sequence& sequence, std::span<const Row> rows, const Panels<T>& queries) {
    const Span keys = legs_[0];
    batch_ = sequence.batch;
    measure(sequence, rows, queries);
    if (problem_->kernel.is_compact) return;
    // The nearest keys come first: their weights tell which of the others are too small to count.
    const Index nearest = boxes_->tree(batch_, kv_head_).nearest(box_);
    const Index begin = std::clamp(nearest - 2 * BoxTree::leaf_keys, keys.begin, keys.end);
    const Index end = std::min(keys.end, begin + 4 * BoxTree::leaf_keys);
    legs_ = {Span{begin, end}, Span{end, keys.end}, Span{keys.begin, begin}};
    margin_ =
        std::log(std::numeric_limits<T>::epsilon() / 4 / static_cast<double>(sequence.keys.size()));
  }

  /// The next keys, or none at the end.
  Span peek(Index most) {
    for (; leg_ < legs_.size(); ++leg_) {
      const Span rest = legs_[leg_];
      if (rest.empty()) continue;
      const Span next = skips_ ? (this->*problem_->kernel.skipping->next)(rest, most)
                               : intersect(rest, {rest.begin, rest.begin + most});
      if (!next.empty()) return next;
    }
    return {};
  }

  Span next_in_reach(Span rest, Index most) {
    const AnyKernel<T>& kernel = problem_->kernel;
    double floor = 0;
    if (!kernel.is_compact) (*floor_)(floor);
    // What was once too small to count stays so, even if a sum then cancels.
    if (floor > std::numeric_limits<T>::lowest())
      reach_ = std::min(reach_, kernel.reach_at(kernel.score.self, floor + margin_));
    return boxes_->tree(batch_, kv_head_).first_in_reach(box_, reach_, rest, most);
  }

  void advance_to(Index key) { legs_[leg_].begin = key; }

 private:
  void measure(const Sequence& sequence, std::span<const Row> rows, const Panels<T>& queries) {
    const Bandwidth* const bandwidth = problem_->kernel.bandwidth;
    box_ = {};
    for (Index column = 0; column < problem_->shape.query_dim; ++column) {
      const auto c = static_cast<std::size_t>(column);
      for (Index row = 0; row < std::ssize(rows); ++row) {
        widen(box_.extents.data(), problem_->shape.query_dim, column,
              *queries.address(row, column));
        if (row > 0 && (bandwidth == nullptr || !bandwidth->is_per_query())) continue;
        const Index query =
            sequence.row_of_query(problem_->shape, rows[static_cast<std::size_t>(row)].query);
        box_.units[c] = std::max(box_.units[c], unit_at(bandwidth, query, column));
      }
    }
  }

  const Problem<T>* problem_;
  const KeyBoxes<T>* boxes_;
  std::array<Span, 3> legs_;
  std::size_t leg_ = 0;
  bool skips_ = false;
  Index batch_ = 0;
  Index kv_head_ = 0;
  const Floor* floor_ = nullptr;
  double margin_ = 0;
  double reach_ = 0;
  QueryBox box_;
};

/// The steps that only a kernel with a reach compiles.
template <class T>
struct Skipping {
  decltype(&KeyBoxes<T>::build) build;
  decltype(&KeyRoute<T>::aim) aim;
  decltype(&KeyRoute<T>::next_in_reach) next;
};

template <class T>
inline constexpr Skipping<T> skipping{&KeyBoxes<T>::build, &KeyRoute<T>::aim,
                                      &KeyRoute<T>::next_in_reach};

}  // namespace nadaraya::detail
