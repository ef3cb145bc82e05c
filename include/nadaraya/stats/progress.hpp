// How a long search or fit reports on its way.
#pragma once

#include <functional>
#include <string_view>

#include "nadaraya/stats/bandwidth_search.hpp"

namespace nadaraya {

/// A copy of a function that is called on the caller's thread. An exception from it ends the work.
struct Progress {
  /// For a search for bandwidths, after each evaluation.
  template <std::invocable<const BandwidthSearch&> F>
  explicit Progress(F function) : report(std::move(function)) {}

  /// For a Gaussian process, as `function(stage, step, value)`. The stage is "likelihood", with the
  /// log of that as its value, or "solve", with the relative residual. The steps of each stage
  /// count from 0, and those of a solve start anew with the next.
  template <std::invocable<std::string_view, Index, double> F>
  explicit Progress(F function) : report_stage(std::move(function)) {}

  std::function<void(const BandwidthSearch&)> report;                 ///< what a search calls
  std::function<void(std::string_view, Index, double)> report_stage;  ///< what a process calls
};

}  // namespace nadaraya
