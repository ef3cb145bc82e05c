// A stand-in for the covariance C = K + diag(noise) that is solved in linear time and memory:
//
//   P = L L^T + D,   L = K_xz K_zz^-1/2,   D = the blocks on the diagonal of C - L L^T.
//
// The low rank comes from a few pivot rows z and holds the long range. Each block has rows that lie
// close together, and holds the short range. With A = I + L^T D^-1 L, Woodbury's identity gives
// P^-1 = D^-1 - D^-1 L A^-1 L^T D^-1.
#pragma once

#include "nadaraya/detail/numerics/normal_source.hpp"
#include "nadaraya/detail/numerics/pivoted_cholesky.hpp"
#include "nadaraya/stats/detail/process/covariance.hpp"
#include "nadaraya/stats/detail/process/row_blocks.hpp"

namespace nadaraya::detail {

/// Up to `rank` rows of x, until they leave a mean variance of at most `enough`. Each is drawn in
/// proportion to the variance that is left at it, since the largest would often be an outlier.
template <class T>
Matrix<T> pivot_rows(const Prior<T>& prior, const Matrix<T>& x, Index rank, T enough,
                     std::uint64_t seed) {
  const Index count = std::min(x.rows(), std::max<Index>(2048, 4 * std::min(rank, x.rows())));
  const auto some =
      matrix_of(count, x.cols(), [&](Index i, Index c) { return x(i * x.rows() / count, c); });
  const auto column_of = [&](Index i) {
    const Matrix<T> row = prior.between(rows_in(some, {i, i + 1}), some);
    return vector_of(count, [&](Index j) { return row(0, j); });
  };
  NormalSource<T> source(seed);
  const auto choose = [&](const Eigen::VectorX<T>& rest, Index largest) -> Index {
    if (rest.sum() <= enough * static_cast<T>(count)) return -1;
    // A tiny pivot would magnify rounding.
    const auto chance = [&](Index i) { return rest[i] >= 0.01 * rest[largest] ? rest[i] : 0; };
    T left = source.uniform() * sum_over(count, chance);
    for (Index i = 0; i < count; ++i) {
      left -= chance(i);
      if (left < 0) return i;
    }
    return largest;
  };
  return rows_at(some, pivoted_cholesky(prior.variances(some), column_of, rank, choose).pivots);
}

template <class T>
class Sketch {
 public:
  /// This share of the variance is added to K_zz and to D, which keeps them positive definite.
  static constexpr T jitter = 1e-13;

  struct Block {
    Matrix<T> factor;     // its rows of L
    InverseRoot<T> rest;  // of its D
  };

  Matrix<T> pivots;
  InverseRoot<T> of_pivots;  // of K_zz
  std::vector<Block> blocks;
  InverseRoot<T> core;  // of A
  T log_determinant = 0;
  /// The mean variance that L leaves, over the noise. It bounds the error of the log likelihood for
  /// each row.
  T looseness = 0;

  /// x is in the order of `order_for_blocks`. Nothing, unless P is positive definite.
  NADARAYA_ONCE static std::optional<Sketch> of(const Prior<T>& prior, const Matrix<T>& x,
                                                const Eigen::VectorX<T>& noise, Matrix<T> pivots,
                                                const AnyExecutor& executor) {
    const Index rank = pivots.rows();
    const Matrix<T> among = prior.between(pivots, pivots);
    auto root =
        InverseRoot<T>::of(among, vector_of(rank, [&](Index i) { return jitter * among(i, i); }));
    if (!root) return {};
    const RowBlocks rows{x.rows(), executor};
    Sketch all{std::move(pivots),
               std::move(*root),
               std::vector<Block>(static_cast<std::size_t>(rows.count())),
               {}};
    std::atomic<bool> has_failed = false;
    std::vector<T> left(all.blocks.size());
    const Matrix<T> gram = rows.sum<T>(rank, rank, [&](Index b, Matrix<T>& sum) {
      if (has_failed) return;
      const Span own = rows[b];
      const Matrix<T> some = rows_in(x, own);
      Block& block = all.blocks.begin()[b];
      block.factor = all.factor_at(prior, some);
      Matrix<T> rest = prior.between(some, some);
      const auto shift = vector_of(
          own.size(), [&](Index i) { return noise[own.begin + i] + jitter * rest(i, i); });
      add_rows<T>(rest, 0, -1, product<T>(block.factor, transposed(block.factor)));
      left.begin()[b] = sum_over(own.size(), [&](Index i) { return rest(i, i) / shift[i]; });
      auto found = InverseRoot<T>::of(rest, shift);
      if (!found) return void(has_failed = true);
      block.rest = std::move(*found);
      const Matrix<T> whitened = product<T>(block.rest.root, block.factor);
      add_rows<T>(sum, 0, 1, product<T>(transposed(whitened), whitened));
    });
    auto found =
        has_failed ? std::nullopt : InverseRoot<T>::of(gram, Eigen::VectorX<T>::Ones(rank));
    if (!found) return {};
    all.core = std::move(*found);
    all.log_determinant = all.core.log_determinant + sum_over(rows.count(), [&](Index b) {
                            return all[b].rest.log_determinant;
                          });
    all.looseness =
        sum_over(rows.count(), [&](Index b) { return left.begin()[b]; }) / static_cast<T>(x.rows());
    return all;
  }

  const Block& operator[](Index b) const { return blocks.begin()[b]; }
  [[nodiscard]] Index rank() const { return pivots.rows(); }

  /// Whether P is as good as C, for a likelihood or a variance.
  [[nodiscard]] bool is_tight() const { return looseness < 1e-3 || blocks.size() == 1; }

  /// The rows of L for any points.
  [[nodiscard]] Matrix<T> factor_at(const Prior<T>& prior, const Matrix<T>& at) const {
    return product<T>(prior.between(at, pivots), transposed(of_pivots.root));
  }

  /// P^-1 b
  [[nodiscard]] Matrix<T> solve(const Matrix<T>& b, const AnyExecutor& executor) const {
    const RowBlocks rows{b.rows(), executor};
    const Matrix<T> along = core.solve(rows.sum<T>(rank(), b.cols(), [&](Index i, Matrix<T>& sum) {
      add_rows<T>(sum, 0, 1,
                  product<T>(transposed((*this)[i].factor), (*this)[i].rest.solve({b, rows[i]})));
    }));
    Matrix<T> out = Matrix<T>::Zero(b.rows(), b.cols());
    rows.for_each([&](Index i) {
      Matrix<T> rest = rows_in(b, rows[i]);
      add_rows<T>(rest, 0, -1, product<T>((*this)[i].factor, along));
      add_rows<T>(out, rows[i].begin, 1, (*this)[i].rest.solve(rest));
    });
    return out;
  }

  /// rows x count: normal vectors with the covariance P.
  [[nodiscard]] Matrix<T> draw(Index size, Index count, NormalSource<T>& source,
                               const AnyExecutor& executor) const {
    const Matrix<T> along = source.matrix(rank(), count);
    Matrix<T> out = source.matrix(size, count);
    const RowBlocks rows{size, executor};
    rows.for_each([&](Index b) {
      // Solving with the inverse root multiplies by a root.
      const Matrix<T>& root = (*this)[b].rest.root;
      T* const own = out.data() + rows[b].begin * count;
      for (Index i = 0; i < root.rows(); ++i) {
        for (Index c = 0; c < count; ++c)
          own[i * count + c] =
              (own[i * count + c] -
               sum_over(i, [&](Index j) { return root(i, j) * own[j * count + c]; })) /
              root(i, i);
      }
      add_rows<T>(out, rows[b].begin, 1, product<T>((*this)[b].factor, along));
    });
    return out;
  }
};

}  // namespace nadaraya::detail
