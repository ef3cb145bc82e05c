// Tiles out of a kernel's reach are skipped, and the result does not show it.
#include "tests/support/testing.hpp"

namespace tests {
namespace {

template <class Kernel>
struct Counting : Kernel {
  Index* packs;

  [[nodiscard]] auto weight(const auto& r2) const requires std::same_as<Kernel, nw::Epanechnikov> {
    return ++*packs, Kernel::weight(r2);
  }
  [[nodiscard]] auto log_weight(const auto& r2) const requires std::same_as<Kernel, nw::Gaussian> {
    return ++*packs, Kernel::log_weight(r2);
  }
};

class Reach : public testing::Test {
 protected:
  Random random;
  Matrix<double> x = random.matrix<double>(3000, 2);
  Matrix<double> y = random.matrix<double>(3000, 3);
  Matrix<double> grid;

  Reach() {
    x.col(0) = Eigen::VectorXd::LinSpaced(3000, 0, 300);
    grid = x(Eigen::seqN(0, 600, 5), Eigen::seqN(0, 2));
  }

  template <class... Options>
  testing::AssertionResult is_right(const Options&... options) {
    return near(nw::smooth(grid, x, y, options...), nw::reference::smooth(grid, x, y, options...),
                1e-11);
  }

  template <class Kernel>
  Index packs_scored(const Kernel& kernel) {
    Index packs = 0;
    nw::smooth(x, x, y, Counting<Kernel>{kernel, &packs});
    return packs;
  }
};

TEST_F(Reach, TheResultIsThatOfAllPairs) {
  EXPECT_TRUE(is_right(nw::Epanechnikov{2}));
  EXPECT_TRUE(is_right(nw::Gaussian{{0.5, 3.0}}));
  EXPECT_TRUE(is_right(nw::Gaussian{nw::per_query(Eigen::VectorXd::LinSpaced(600, 0.1, 9))}));
  EXPECT_TRUE(is_right(nw::Gaussian{0.5}, nw::Causal{}, nw::QueryOffset{0}));
  EXPECT_TRUE(is_right(nw::Gaussian{0.5}, nw::Alibi{{-3.0}}));
}

TEST_F(Reach, AQueryFarFromAllKeysStillGetsTheNearest) {
  grid(3, 0) = -50;
  grid(400, 1) = 40;
  EXPECT_TRUE(is_right(nw::Gaussian{0.5}));
}

TEST_F(Reach, WhatIsNotFiniteIsNeverSkipped) {
  y(2999, 1) = nan;
  EXPECT_TRUE(is_right(nw::Gaussian{0.5}));
  EXPECT_TRUE(is_right(nw::Epanechnikov{2}));
  grid(599, 1) = nan;
  EXPECT_TRUE(is_right(nw::Epanechnikov{2}, nw::QueryOffset{0}, nw::Causal{}));
  x(0, 1) = nan;
  EXPECT_TRUE(is_right(nw::Epanechnikov{2}));
}

TEST_F(Reach, MostPairsAreNotScored) {
  EXPECT_LT(packs_scored(nw::Epanechnikov{2}), packs_scored(nw::Epanechnikov{1000}) / 10);
  EXPECT_LT(packs_scored(nw::Gaussian{0.5}), packs_scored(nw::Gaussian{1000}) / 8);
}

}  // namespace
}  // namespace tests
