// Modern Hopfield retrieval: attention whose keys and values are both the stored patterns,
// iterated.
#pragma once

#include "nadaraya/attention.hpp"
#include "nadaraya/detail/backward/arrays.hpp"

namespace nadaraya {

/// When `Hopfield::retrieve` stops.
struct RetrievalOptions {
  double tolerance = 1e-6;     ///< of a step, relative to the longest pattern
  Index max_iterations = 100;  ///< the most updates
};

/// The result of `Hopfield::retrieve`.
template <class T>
struct Retrieval {
  Matrix<T> states;        ///< a row for each cue
  Index iterations = 0;    ///< the updates that were made
  bool converged = false;  ///< whether they met the tolerance
};

/// A store of patterns. Patterns and states are rows. Each call takes an optional executor last,
/// and throws on a wrong width.
template <std::floating_point T>
class Hopfield {
 public:
  /// Copies the patterns. Throws unless there are some, all finite, and beta is positive.
  template <detail::Dense M>
  Hopfield(const M& patterns, double beta) : patterns_(patterns), beta_(beta) {
    detail::require_positive("Hopfield", "beta", beta);
    detail::require(patterns_.rows() > 0, "Hopfield", "there must be a pattern");
    detail::require_finite_rows("Hopfield", "the patterns", patterns_);
    for (Index row = 0; row < patterns_.rows(); ++row) {
      double squares = 0;
      for (Index c = 0; c < patterns_.cols(); ++c)
        squares += double{patterns_(row, c)} * patterns_(row, c);
      longest_ = std::max(longest_, std::sqrt(squares));
    }
  }

  /// softmax(beta states patterns^T) patterns. It never raises the energy.
  template <detail::Dense M, detail::ExecutorOption... E>
  [[nodiscard]] Matrix<T> update(const M& states, E&&... executor) const {
    return attention(checked("Hopfield::update", states), patterns_, patterns_, ScaledDot{beta_},
                     executor...);
  }

  /// |state|^2 / 2 - log(mean_j exp(beta state . pattern_j)) / beta + max_j |pattern_j|^2 / 2
  template <detail::Dense M, detail::ExecutorOption... E>
  [[nodiscard]] Eigen::VectorX<T> energy(const M& states, E&&... executor) const {
    const Matrix<T> rows = checked("Hopfield::energy", states);
    const Matrix<T> logs =
        partial(rows, detail::view_keys(patterns_), ScaledDot{beta_}, executor...).log_weight;
    const double constant =
        std::log(static_cast<double>(patterns_.rows())) / beta_ + longest_ * longest_ / 2;
    Eigen::VectorX<T> energies(rows.rows());
    for (Index row = 0; row < rows.rows(); ++row) {
      energies[row] = squared_length(rows, row) / 2 - logs(row, 0) / static_cast<T>(beta_) +
                      static_cast<T>(constant);
    }
    return energies;
  }

  /// Updates until no state moves by more than the tolerance. Throws if a cue is not finite, or an
  /// option is negative.
  template <detail::Dense M, detail::ExecutorOption... E>
  [[nodiscard]] Retrieval<T> retrieve(const M& cues, const RetrievalOptions& options = {},
                                      E&&... executor) const {
    detail::require(detail::is_finite(options.tolerance) && options.tolerance >= 0 &&
                        options.max_iterations >= 0,
                    "Hopfield::retrieve",
                    "the tolerance and max_iterations must be finite and not negative, but are ",
                    options.tolerance, " and ", options.max_iterations);
    Retrieval<T> result{checked("Hopfield::retrieve", cues)};
    detail::require_finite_rows("Hopfield::retrieve", "the cues", result.states);
    while (!result.converged && result.iterations < options.max_iterations) {
      Matrix<T> next = update(result.states, executor...);
      result.converged = are_within(std::move(result.states), next, options.tolerance * longest_);
      result.states = std::move(next);
      ++result.iterations;
    }
    return result;
  }

  /// The same with the default options.
  template <detail::Dense M, detail::ExecutorOption E>
  [[nodiscard]] Retrieval<T> retrieve(const M& cues, E&& executor) const {
    return retrieve(cues, {}, executor);
  }

 private:
  template <class M>
  decltype(auto) checked(const char* call, const M& states) const {
    return detail::checked_input<T>(call, "the states", states, patterns_.cols());
  }

  static T squared_length(const Matrix<T>& rows, Index row) {
    const T* const first = rows.data() + row * rows.cols();
    return detail::dot_of(first, first, rows.cols());
  }

  /// Whether each row of a is within that distance of the same row of b.
  static bool are_within(Matrix<T> a, const Matrix<T>& b, double distance) {
    detail::add_scaled<T>(a.data(), -1, b.data(), a.size());
    for (Index row = 0; row < a.rows(); ++row) {
      if (!(std::sqrt(squared_length(a, row)) <= static_cast<T>(distance))) return false;
    }
    return true;
  }

  Matrix<T> patterns_;
  double beta_;
  double longest_ = 0;
};

/// The scalar is that of the patterns.
template <detail::Dense M>
Hopfield(const M&, double) -> Hopfield<typename M::Scalar>;

}  // namespace nadaraya
