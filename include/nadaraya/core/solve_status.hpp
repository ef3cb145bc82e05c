// How a linear solve ended.
#pragma once

namespace nadaraya {

/// A numerical outcome, which is reported and not thrown.
enum class SolveStatus { solved, not_positive_definite, not_converged };

}  // namespace nadaraya
