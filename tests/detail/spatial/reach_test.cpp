// Tiles out of a kernel's reach are skipped, and the result does not show it.
#include <nadaraya/kernels/compact.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/modifiers/formulas.hpp>
#include <nadaraya/stats/density.hpp>
#include <nadaraya/stats/gaussian_process.hpp>
#include <nadaraya/stats/regression.hpp>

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

TEST_F(Reach, AFarKeyCountsIfItsSampleWeightIsLarge) {
  const Eigen::VectorXd line = Eigen::VectorXd::LinSpaced(3000, 0, 29.99);
  const nw::SampleWeights weights{(-line.array().square() / 2).exp().eval()};
  const Eigen::VectorXd at = Eigen::VectorXd::LinSpaced(32, 25, 25.01);
  // The product of the two Gaussians is one around half the query.
  EXPECT_TRUE(near(nw::KernelRegression(line, line, nw::Gaussian{1}, weights).predict(at), at / 2));
  const nw::KernelDensity density(line, nw::Gaussian{1}, weights);
  EXPECT_TRUE(near(density.log_density(at).head(1), density.log_density(at.head(1))));
}

TEST_F(Reach, AFarKeyCountsIfItsValueIsLarge) {
  y.col(0) = (x.col(0).array() * 2).exp();
  EXPECT_TRUE(is_right(nw::Gaussian{6}));
  for (const double others : {1.0, 0.0}) {
    y.setConstant(others);
    y(1500, 1) = 1e60;
    EXPECT_TRUE(is_right(nw::Gaussian{1}));
    EXPECT_TRUE(near(nw::KernelRegression(x, y, nw::Gaussian{1}).predict(grid),
                     nw::reference::smooth(grid, x, y, nw::Gaussian{1}), 1e-11));
  }
}

// Fewer than 16 queries meet all keys.
TEST_F(Reach, FarKeysAloneMayGiveALineItsSlopeAndItsBand) {
  const Eigen::VectorXd spots = (x.col(0) / 30).array().floor() * 12;
  const nw::KernelRegression fit(spots, 3 * spots + y.col(0), nw::Gaussian{1}, nw::Degree{1});
  const Eigen::VectorXd at = Eigen::VectorXd::Constant(32, 24);
  EXPECT_NEAR(fit.slopes(at)(0), 3, 0.02);
  EXPECT_TRUE(near(fit.slopes(at).topRows(1), fit.slopes(at.head(1)), 1e-9));

  y(1620, 0) = 1e40;
  const nw::KernelRegression noisy(x.col(0), y.col(0), nw::Gaussian{1});
  const Eigen::VectorXd nearby = Eigen::VectorXd::Constant(32, 145);
  const nw::Band kind = nw::Band::pointwise;
  EXPECT_TRUE(near(noisy.confidence_band(nearby, 0.95, kind).standard_error.topRows(1),
                   noisy.confidence_band(nearby.head(1), 0.95, kind).standard_error));
}

TEST_F(Reach, NeitherAnOutlierNorAFarClusterSpoilsTheOrder) {
  x = random.matrix<double>(20000, 1);
  y = x;
  const Index harmless = packs_scored(nw::Epanechnikov{0.005});
  x(0, 0) = 1e12;
  EXPECT_LT(packs_scored(nw::Epanechnikov{0.005}), 2 * harmless);
  x.topRows(10000).array() += 1e11;
  EXPECT_LT(packs_scored(nw::Epanechnikov{0.005}), 2 * harmless);
}

}  // namespace
}  // namespace tests
