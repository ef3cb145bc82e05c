// The functions that a local polynomial combines: products of the gaps x_j - query.
#pragma once

#include "nadaraya/core/bandwidth.hpp"
#include "nadaraya/detail/numerics/monomials.hpp"

namespace nadaraya::detail {

/// 1, then each gap, then their products by rising degree.
class Basis {
 public:
  Basis() = default;

  /// `periods` has one for each column, which is 0 unless its gaps wrap, or is empty.
  NADARAYA_LAZY
  Basis(Index width, int degree, const Bandwidth* bandwidth, std::vector<double> periods = {})
      : degree_(degree), functions_(list_monomials(width, degree)), periods_(std::move(periods)) {
    periods_.resize(static_cast<std::size_t>(width));
    for (Index c = 0; c < width; ++c) {
      const int exponent = std::ilogb(unit_at(bandwidth, 0, c));
      scales_.push_back(degree > 1 || std::abs(exponent) > 64 ? std::ldexp(1.0, -exponent) : 1);
      has_plain_gaps_ = has_plain_gaps_ && scale(c) == 1 && period(c) == 0;
    }
  }

  /// For each column, the length over which the curve may change. If these are given, a fit marks
  /// the queries that are too far from the rows for those to tell anything.
  std::vector<double> lengths;
  bool has_light_tails = false;  // the kernel's weights, beyond those lengths

  [[nodiscard]] Index width() const { return std::ssize(scales_); }
  [[nodiscard]] int degree() const { return degree_; }
  [[nodiscard]] Index size() const { return std::ssize(functions_); }
  const MonomialStep& operator[](Index a) const { return functions_[static_cast<std::size_t>(a)]; }

  /// Gaps are multiplied by this power of two, which keeps their higher powers in range.
  [[nodiscard]] double scale(Index column) const { return scales_.begin()[column]; }
  [[nodiscard]] double period(Index column) const { return periods_.begin()[column]; }
  /// Whether no gap is scaled or wrapped.
  [[nodiscard]] bool has_plain_gaps() const { return has_plain_gaps_; }

  /// The product of `factor(column)` over the gaps in function a.
  template <class Factor>
  [[nodiscard]] double product(Index a, const Factor& factor) const {
    double all = 1;
    for (; a > 0; a = (*this)[a].parent) all *= factor((*this)[a].column);
    return all;
  }

 private:
  int degree_ = 0;
  std::vector<MonomialStep> functions_{MonomialStep()};
  std::vector<double> scales_;
  std::vector<double> periods_;
  bool has_plain_gaps_ = true;
};

}  // namespace nadaraya::detail
