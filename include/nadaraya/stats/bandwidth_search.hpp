// What a search for bandwidths finds, and how it reports on the way.
#pragma once

#include <functional>

#include "nadaraya/core/types.hpp"

namespace nadaraya {

/// The best that a search has found so far.
struct BandwidthSearch {
  Eigen::VectorXd bandwidth;  ///< one for each column
  double error = 0;           ///< the cross-validated error there
  Index evaluations = 0;      ///< the bandwidths that were tried
  bool converged = false;     ///< whether the refinement ended by itself
  /// In some column, the narrowest or the widest bandwidth of the search's range does as well. The
  /// sample then does not determine that bandwidth.
  bool at_edge = false;
};

/// A function that a search calls after each evaluation.
struct Progress {
  /// Keeps a copy of the function.
  template <std::invocable<const BandwidthSearch&> F>
  explicit Progress(F function) : report(std::move(function)) {}

  std::function<void(const BandwidthSearch&)> report;  ///< what the search calls
};

}  // namespace nadaraya
