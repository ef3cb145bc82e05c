// The route of each kind of call. A lost route gives right results, so no other test would see it.
#include <nadaraya/kernels/compact.hpp>
#include <nadaraya/kernels/mapped.hpp>
#include <nadaraya/linear/features.hpp>
#include <nadaraya/masks/block_mask.hpp>
#include <nadaraya/masks/lambda.hpp>
#include <nadaraya/modifiers/formulas.hpp>

#include "tests/support/testing.hpp"

namespace tests {
namespace {

using nw::detail::Function;
using nw::detail::Route;

struct Sizes {
  Index queries = 3000;
  Index keys = 3000;
  Index width = 2;
  Index heads = 1;
};

/// What `look` makes of a call that is checked and bound, and not run.
template <class Result, Function function = Function::smooth, class... Options>
Result look_at(Sizes sizes, const auto& look, const Options&... options) {
  const float zero = 0;
  const nw::Heads<const float> q(&zero, {1, sizes.heads, sizes.queries, sizes.width}, {});
  const nw::Heads<const float> k(&zero, {1, sizes.heads, sizes.keys, sizes.width}, {});
  Result found{};
  nw::detail::with_call<function>(
      "test", q, nw::detail::view_keys(k, k),
      [&](auto& call, const auto& /*keys*/) { found = look(call); }, options...);
  return found;
}

template <Function function = Function::smooth, class... Options>
Route route_of(Sizes sizes, const Options&... options) {
  return look_at<Route, function>(
      sizes, [](const nw::detail::Call<float>& call) { return call.route; }, options...);
}

TEST(Router, FeatureMapsTakeLinearTimeUnlessAnOptionNeedsPairs) {
  const nw::Features kernel{nw::EluPlusOne{}};
  const nw::Segments packed{{0, 100, 3000}};
  EXPECT_EQ(route_of({}, kernel), Route::linear_time);
  EXPECT_EQ(route_of({}, kernel, nw::Causal{}, packed, nw::Sinks{0}), Route::linear_time);
  EXPECT_EQ(route_of<Function::partial>({}, kernel), Route::linear_time);
  EXPECT_EQ(route_of({}, kernel, nw::Window{5, 0}), Route::all_tiles);
  EXPECT_EQ(route_of({}, kernel, nw::Alibi{}), Route::all_tiles);
  EXPECT_EQ(route_of({}, kernel, nw::Dropout{0.1}), Route::all_tiles);
  EXPECT_EQ(route_of({}, kernel, nw::Dropout{0}), Route::linear_time);
  EXPECT_EQ(route_of<Function::weights>({}, kernel), Route::all_tiles);
}

TEST(Router, KernelsWithAReachSkipTiles) {
  EXPECT_EQ(route_of({}, nw::Gaussian{}), Route::spatial_order);
  EXPECT_EQ(route_of({}, nw::Epanechnikov{}), Route::spatial_order);
  EXPECT_EQ(route_of({}, nw::Periodic{}), Route::spatial_order);
  EXPECT_EQ(route_of({.queries = 100}, nw::Gaussian{}), Route::tiles_in_reach);
  EXPECT_EQ(route_of({.width = 7}, nw::Gaussian{}), Route::tiles_in_reach);
  EXPECT_EQ(route_of({}, nw::Gaussian{}, nw::Causal{}), Route::tiles_in_reach);
  EXPECT_EQ(route_of({}, nw::Gaussian{}, nw::Dropout{0.1}), Route::tiles_in_reach);
  EXPECT_EQ(route_of({}, nw::Epanechnikov{}, nw::Alibi{}), Route::tiles_in_reach);
  EXPECT_EQ(route_of<Function::weights>({}, nw::Gaussian{}), Route::tiles_in_reach);

  EXPECT_EQ(route_of({}, nw::Gaussian{}, nw::Alibi{}), Route::all_tiles);
  EXPECT_EQ(route_of({.width = 9}, nw::Gaussian{}), Route::all_tiles);
  EXPECT_EQ(route_of({.queries = 1}, nw::Gaussian{}), Route::all_tiles);
  EXPECT_EQ(route_of({}, nw::ScaledDot{}), Route::all_tiles);
}

TEST(Router, SelectedKeysAreGatheredUnlessPairsAreWantedOrMapped) {
  const nw::SelectedKeys lists{Matrix<int>::Zero(3000, 1)};
  EXPECT_EQ(route_of({}, nw::ScaledDot{}, nw::Causal{}, lists), Route::selected_keys);
  EXPECT_EQ(route_of({}, nw::Gaussian{}, lists), Route::selected_keys);
  EXPECT_EQ(route_of<Function::weights>({}, nw::ScaledDot{}, lists), Route::all_tiles);
  EXPECT_EQ(route_of({}, nw::Features{nw::EluPlusOne{}}, lists), Route::all_tiles);
}

TEST(Router, OnlyMasksWithHolesAreAskedPairByPair) {
  const auto asks = [](const auto& mask) {
    return look_at<bool>(
        {40, 40},
        [](const nw::detail::Call<float>& call) { return call.params.pair_masking != nullptr; },
        nw::ScaledDot{}, mask);
  };
  EXPECT_FALSE(asks(nw::Causal{}));
  EXPECT_FALSE(asks(nw::either(nw::Window{5, 0}, nw::FirstTokens{2})));
  EXPECT_FALSE(asks(nw::BlockMask(nw::Window{5, 0}, 40, 40)));
  EXPECT_TRUE(asks(nw::BlockMask(nw::LeaveOneOut{}, 40, 40)));
}

TEST(Router, CallsAreCutIntoEnoughTasks) {
  const auto tasks = [](Sizes sizes) {
    return look_at<Index>(
        sizes,
        [](nw::detail::Call<float>& call) {
          return nw::detail::Schedule<float>(call.params, call.workspace).tiling.tasks;
        },
        nw::ScaledDot{});
  };
  EXPECT_EQ(tasks({1, 65536, 64, 1}), 64);
  EXPECT_EQ(tasks({1, 500, 64, 1}), 1);
  EXPECT_EQ(tasks({1024, 1024, 64, 12}), 132);
  EXPECT_GE(tasks({128, 2000, 576, 1}), 4);
  EXPECT_EQ(tasks({1, 1000000, 64, 1}), 244);
  EXPECT_EQ(tasks({40, 65536, 64, 32}), 32);
}

}  // namespace
}  // namespace tests
