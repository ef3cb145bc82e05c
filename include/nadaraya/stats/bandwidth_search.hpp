// What a search for bandwidths finds.
#pragma once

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

}  // namespace nadaraya
