// Takes a gradient back through a kernel: through its profile by dual numbers, and then through its
// geometry. Its parameters are its scale, bandwidth or factor, and then a user's own.
#pragma once

#include "nadaraya/detail/adapters/mapped_kernel.hpp"
#include "nadaraya/detail/backward/distance.hpp"

namespace nadaraya::detail {

template <class K>
concept HasBackwardMaps = requires(const K& kernel, const Matrix<DoubleFor<K>>& rows) {
  kernel.backward_queries(rows, rows);
  kernel.backward_keys(rows, rows);
};

template <class K>
inline constexpr bool is_differentiable = !HasGeometry<K, Pairwise>;
template <HasGeometry<Mapped> K>
inline constexpr bool is_differentiable<K> = HasBackwardMaps<K>&& is_differentiable<InnerKernel<K>>;
template <HasGeometry<Combination> K>
inline constexpr bool is_differentiable<K> =
    is_differentiable<decltype(K::left)>&& is_differentiable<decltype(K::right)>;

template <class K>
Index geometry_parameter_count([[maybe_unused]] const K& kernel) {
  if constexpr (HasBandwidth<K>) {
    return kernel.bandwidth.size();
  } else {
    return HasGeometry<K, NoMeasure> || requires { kernel.scale_for(0); }
    ? 1 : 0;
  }
}

template <class K>
Index parameter_count(const K& kernel) {
  if constexpr (WrapsKernel<K>) {
    return parameter_count(kernel.inner());
  } else if constexpr (HasGeometry<K, Combination>) {
    return parameter_count(kernel.left) + parameter_count(kernel.right);
  } else {
    return geometry_parameter_count(kernel) + user_parameter_count(kernel);
  }
}

/// Turns the gradient of the scores into that of the `measures`. It computes those unless they
/// `are_known`.
template <class T, class K>
void backward_profile(const K& kernel, const Tile<T>& tile, const Scores<T>& measures,
                      bool are_known, double* parameters) {
  const bool wants_scale =
      HasGeometry<K, Dot> && parameters != nullptr && geometry_parameter_count(kernel) > 0;
  const auto scale =
      static_cast<T>(HasGeometry<K, Dot> ? dot_scale(kernel, tile.columns.size()) : 1);
  Tile<T> measured = tile;
  measured.scores = measures;
  if (!are_known && (!has_identity_profile<K> || wants_scale || HasGeometry<K, SquaredDistance>))
    measure(kernel, measured);
  const auto raw = [x = measured.scores]<class P>(const P&, Index row, Index column)
                       NADARAYA_INLINE_LAMBDA { return P::load(x.row(row) + column); };
  if constexpr (HasParameters<K>) {
    for (Index i = 0; parameters != nullptr && i < user_parameter_count(kernel); ++i) {
      parameters[geometry_parameter_count(kernel) + i] += weighted_sum(
          tile.scores,
          [=, &kernel]<class P>(const P& g, Index row, Index column) NADARAYA_INLINE_LAMBDA {
            return parameter_slope(kernel, i, raw(g, row, column) * scale);
          });
    }
  }
  if constexpr (!has_identity_profile<K>) {
    chain(tile.scores,
          [=, &kernel]<class P>(const P& g, Index row, Index column) NADARAYA_INLINE_LAMBDA {
            return Dual<P>(profile<T>(kernel, Dual<P>(raw(g, row, column) * scale, P(1)))).slope;
          });
  }
  if (wants_scale) parameters[0] += weighted_sum(tile.scores, raw);
  if (scale != 1) multiply_scores(tile.scores, scale);
}

template <class T, class K>
void backward_tile(const K& kernel, const Tile<T>& tile, const RowGradients<T>& sums,
                   double* parameters, [[maybe_unused]] bool has_measures = false) {
  if constexpr (HasGeometry<K, SomeColumns>) {
    backward_tile(kernel.inner(), on_columns(tile, kernel.columns), sums, parameters);
  } else if constexpr (HasGeometry<K, Combination>) {
    std::array<SpareScores<T>, 2> spare;
    const Tile<T> left = spare[0].for_tile(tile);
    const Tile<T> right = spare[1].for_tile(tile);
    score_tile<true>(kernel.left, left);
    score_tile<true>(kernel.right, right);
    transform(tile.scores, [&kernel, a = left.scores, b = right.scores]<class P>(
                               const P& g, Index row, Index column) NADARAYA_INLINE_LAMBDA {
      const P x = P::load(a.row(row) + column);
      const P y = P::load(b.row(row) + column);
      times_unless_zero(g, combined<T>(kernel, Dual<P>(x), Dual<P>(y, P(1))).slope)
          .store(b.row(row) + column);
      return times_unless_zero(g, combined<T>(kernel, Dual<P>(x, P(1)), Dual<P>(y)).slope);
    });
    backward_tile(kernel.left, tile, sums, parameters);
    backward_tile(kernel.right, right, sums,
                  parameters != nullptr ? parameters + parameter_count(kernel.left) : nullptr);
  } else if constexpr (HasGeometry<K, NoMeasure>) {
    const double slope = gives_logs<K, T> ? 1 / kernel.value : 1;
    if (parameters != nullptr)
      parameters[0] += weighted_sum(
          tile.scores, [=](const auto&, Index, Index) NADARAYA_INLINE_LAMBDA { return slope; });
  } else {
    Scores<T> measures = tile.scores;
    measures.data = tile.measures;
    backward_profile(kernel, tile, measures, has_measures, parameters);
    if constexpr (HasGeometry<K, Dot>) {
      backward_dot(tile, sums);
    } else if constexpr (HasGeometry<K, OwnMeasure>) {
      K::backward(tile, sums);
    } else if constexpr (HasGeometry<K, SquaredDistance>) {
      backward_distance(tile, measures, sums, bandwidth_of(kernel), parameters);
    } else {
      backward_terms(
          tile, sums,
          [&kernel]<class P>(const P& query, const P& key, Index, Index c, Index)
              NADARAYA_INLINE_LAMBDA {
                return TermSlopes<P>{
                    Dual<P>(kernel.term(Dual<P>(query, P(1)), Dual<P>(key), c)).slope,
                    Dual<P>(kernel.term(Dual<P>(query), Dual<P>(key, P(1)), c)).slope, P(0)};
              },
          [](Index, Index, T) {});
    }
  }
}

template <class T, class K>
KernelBackward<T> bind_kernel_backward(const K& kernel) {
  return {
      &kernel, parameter_count(kernel),
      [](const void* self, const Tile<T>& tile, const RowGradients<T>& sums, double* parameters) {
        backward_tile(*static_cast<const K*>(self), tile, sums, parameters,
                      HasGeometry<K, SquaredDistance> && !has_identity_profile<K>);
      },
      !HasGeometry<K, Dot>};
}

/// The backward pass of `without_maps`, which returned `rest`. `of_queries` and `of_keys` come in
/// as the gradients of the mapped rows, and leave as those of the original rows.
template <class K, class Rest, class T>
void backward_maps(const K& kernel, const Rest& rest, const Matrix<T>& queries,
                   const Matrix<T>& keys, Matrix<T>& of_queries, Matrix<T>& of_keys) {
  if constexpr (HasLogFeatures<K>) {
    backward_maps(in_logs(kernel), rest, queries, keys, of_queries, of_keys);
  } else if constexpr (HasGeometry<K, Mapped>) {
    backward_maps<InnerKernel<K>, Rest, T>(kernel.inner(), rest, kernel.map_queries(queries),
                                           kernel.map_keys(keys), of_queries, of_keys);
    // A row that got no gradient, such as a hidden one, keeps none even if its map overflows.
    const auto replace = [](Matrix<T>& gradient, Matrix<T> found) {
      clear_rows_without_gradient(found, gradient);
      gradient = std::move(found);
    };
    replace(of_queries, kernel.backward_queries(of_queries, queries));
    replace(of_keys, kernel.backward_keys(of_keys, keys));
  } else if constexpr (maps_inputs<K>) {
    const auto backward_part = [&](const auto& part, const auto& on) {
      std::pair<Matrix<T>, Matrix<T>> own{
          of_queries.middleCols(on.columns.begin, on.columns.size()),
          of_keys.middleCols(on.columns.begin, on.columns.size())};
      backward_maps(part, on.inner(), queries, keys, own.first, own.second);
      return own;
    };
    const auto left = backward_part(kernel.left, rest.left);
    const auto right = backward_part(kernel.right, rest.right);
    of_queries = left.first + right.first;
    of_keys = left.second + right.second;
  } else if constexpr (HasGeometry<K, NoMeasure>) {
    of_queries.setZero(queries.rows(), queries.cols());
    of_keys.setZero(keys.rows(), keys.cols());
  }
}

}  // namespace nadaraya::detail
