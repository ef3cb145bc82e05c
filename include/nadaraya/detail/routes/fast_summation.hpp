// The route for a `Tolerance`: the boxes and series of detail/summation, on one sequence.
#pragma once

#include "nadaraya/detail/routes/tiles.hpp"
#include "nadaraya/detail/summation/log_weighted.hpp"

namespace nadaraya::detail {

/// Reads the `key_bias` of a head, or zeros. Returns false on NaN and +inf.
template <class T, class Wide>
bool read_key_logs(const Params<T>& params, const Sequence& sequence, Index head,
                   Array<Wide>& logs) {
  for (Index key = sequence.keys.begin; key < sequence.keys.end; ++key) {
    const Wide own = params.key_bias ? params.key_bias->get(sequence.batch, head, 0, key) : 0;
    if (is_nan(own) || own > 1e200) return false;
    logs.push_back(is_minus_infinity(own) ? log_of_nothing : own);
  }
  return true;
}

/// One key head of a sequence. Its rows are those of a block: the heads of a query lie together.
template <class T>
class SummedHead {
  using Wide = DoubleFor<T>;

 public:
  SummedHead(const Params<T>& params, const Sequence& sequence, Index kv_head, bool leaves_one_out)
      : params_(params),
        block_{&sequence, kv_head, sequence.queries, sequence.keys},
        leaves_one_out_(leaves_one_out),
        terms_(params.shape.query_dim, params.shape.value_dim),
        stride_(round_up(std::max(terms_.axes, terms_.charges), line<T>)),
        staging_(std::max(batch_points, params.shape.group()) * stride_) {}

  /// Returns false, with nothing written, if the data or the profile rule the route out. Without
  /// `results`, it only says that.
  bool run(Profile<Wide> profile, Wide tolerance, const Results<T>* results) {
    const Index rows = block_.queries.size() * params_.shape.group();
    const Index axes = terms_.axes;
    const Index count = block_.keys.size();
    // Once the points are sorted into boxes, their memory is reused for a row of `width` results
    // for each query: its shift, and then its sums. Touching fresh memory would take as long as the
    // sums.
    const Index width = 1 + terms_.count;
    const Index size = std::max(count * (axes + terms_.charges - 1) + rows * axes, rows * width);
    const std::unique_ptr<Wide[]> numbers = large_array<Wide>(size);
    Wide* const at = numbers.get() + count * (axes + terms_.charges - 1);
    if (!read_keys(numbers.get()) || !read_queries(at)) return false;
    if (leaves_one_out_ && !std::equal(at, at + rows * axes, numbers.get())) return false;
    const PointColumns<Wide> keys(numbers.get(), count, count, axes, terms_.charges - 1);
    const PointColumns<Wide> queries(at, rows, rows, axes);
    if (!profile.survey(keys.corners, queries.corners)) return false;
    if (params_.key_bias) return run_weighted(profile, tolerance, numbers.get(), at, results);
    if (results == nullptr) return true;

    Summation<Wide>(profile, terms_, tolerance, leaves_one_out_ ? keys : queries, keys,
                    params_.executor)
        .run([&, found = numbers.get()](const SumsBatch<Wide>& batch) {
          batch.write_rows(found, terms_.count);
        });
    write(numbers.get(), *results);
    return true;
  }

 private:
  bool run_weighted(const Profile<Wide>& profile, Wide tolerance, const Wide* keys,
                    const Wide* queries, const Results<T>* results) {
    const Index group = params_.shape.group();
    Array<Wide> logs;
    if ((group > 1 && params_.key_bias->shape.heads > 1) ||
        !read_key_logs(params_, *block_.sequence, block_.kv_head * group, logs))
      return false;
    LogWeightedSums<Wide> sums(profile, terms_, tolerance, leaves_one_out_,
                               params_.kernel.skipping != nullptr, params_.executor);
    if (!sums.run(queries, block_.rows(group), {keys, logs.count(), logs.data()})) return false;
    if (results != nullptr) write(sums.row(0), *results);
    return true;
  }

  /// Copies the staged rows into columns that are `length` long, and returns whether all is finite.
  bool unstage(Index rows, Index columns, Wide* to, Index length) const {
    bool is_usable = true;
    for (Index c = 0; c < columns; ++c, to += length) {
      for (Index i = 0; i < rows; ++i) {
        to[i] = staging_[i * stride_ + c];
        is_usable &= is_finite(to[i]);
      }
    }
    return is_usable;
  }

  bool read_keys(Wide* to) {
    const Index batch = block_.sequence->batch;
    const Index count = block_.keys.size();
    const Packed<T> rows{staging_.data(), stride_};
    for (Index first = 0; first < count; first += batch_points) {
      const Span some = Tiling::piece(block_.keys, batch_points, first / batch_points);
      params_.copy_keys(batch, block_.kv_head, some, rows);
      if (!unstage(some.size(), terms_.axes, to + first, count)) return false;
      params_.copy_values(batch, block_.kv_head, some, rows);
      if (!unstage(some.size(), terms_.charges - 1, to + terms_.axes * count + first, count))
        return false;
    }
    return true;
  }

  /// Calls `visit(block, its first row, its rows)` for blocks of about a batch of rows.
  template <class Visit>
  void for_each_block(const Visit& visit) const {
    const Index group = params_.shape.group();
    const Index step = std::max<Index>(1, batch_points / group);
    for (Index first = 0; first < block_.queries.size(); first += step) {
      Block some = block_;
      some.queries = Tiling::piece(block_.queries, step, first / step);
      visit(some, first * group, some.queries.size() * group);
    }
  }

  bool read_queries(Wide* to) {
    bool is_usable = true;
    for_each_block([&](const Block& some, Index first, Index rows) {
      params_.queries.copy(some, params_.shape.group(), staging_.data(), stride_);
      is_usable &=
          unstage(rows, terms_.axes, to + first, block_.queries.size() * params_.shape.group());
    });
    return is_usable;
  }

  void write(const Wide* found, const Results<T>& results) const {
    const Index most_rows = std::max(batch_points, params_.shape.group());
    Arena sizes;
    RunningSums<T>(most_rows, params_.shape.value_dim, sizes);
    Buffer buffer;
    Arena memory{buffer.reserve<std::byte>(sizes.used)};
    const RunningSums<T> sums(most_rows, params_.shape.value_dim, memory);
    sums.clear_sums(most_rows);
    const Output<T> output(params_, results);
    for_each_block([&](const Block& some, Index first, Index rows) {
      for (Index i = 0; i < rows; ++i) {
        const Wide* const row = found + (first + i) * (1 + terms_.count);
        const T shift = static_cast<T>(std::max<Wide>(row[0], std::numeric_limits<T>::lowest()));
        // Makes up for rounding the shift to T.
        const Wide rest = row[0] == shift ? 1 : std::exp(std::clamp<Wide>(row[0] - shift, -20, 20));
        sums.running_max[i] = shift;
        sums.total[i] = static_cast<T>(row[1] * rest);
        for (Index c = 0; c < sums.width; ++c)
          sums.values[i * sums.stride + c] = static_cast<T>(row[2 + c] * rest);
      }
      output.finish(some, sums);
    });
  }

  const Params<T>& params_;
  Block block_;
  bool leaves_one_out_;
  Terms<Wide> terms_;
  Index stride_;
  Array<T> staging_;
};

/// The rounding of a result, which a tolerance has to leave room for.
template <class T>
inline constexpr double rounding_of_sums = 4 * std::numeric_limits<T>::epsilon();

/// Nothing, if the sizes, the tolerance or the mask rule the route out for a sequence.
template <class T>
std::optional<Profile<DoubleFor<T>>> profile_for(const RadialKernel<DoubleFor<T>>& kernel,
                                                 double tolerance, const Params<T>& params,
                                                 const Sequence& sequence) {
  const Shape& shape = params.shape;
  const bool meets_itself = shape.group() == 1 && sequence.queries.size() == sequence.keys.size() &&
                            sequence.query_position == 0 && sequence.query_positions == nullptr &&
                            sequence.key_positions == nullptr;
  // The router lets no mask through but `LeaveOneOut`.
  if (tolerance < rounding_of_sums<T> || (!params.masks.empty() && !meets_itself)) return {};
  return profile_to_sum(kernel, tolerance, sequence.queries.size() * shape.group(),
                        sequence.keys.size(), shape.query_dim);
}

/// Returns false if the sequence needs an exact route, which then writes all its results.
template <class T>
bool sum_with_tolerance(const RadialKernel<DoubleFor<T>>& kernel, double tolerance,
                        const Params<T>& params, const Sequence& sequence,
                        const Results<T>* results) {
  const auto profile = profile_for(kernel, tolerance, params, sequence);
  if (!profile) return false;
  for (Index head = 0; head < params.shape.kv_heads; ++head) {
    if (!SummedHead<T>(params, sequence, head, !params.masks.empty())
             .run(*profile, tolerance - rounding_of_sums<T> / 2, results))
      return false;
  }
  return true;
}

}  // namespace nadaraya::detail
