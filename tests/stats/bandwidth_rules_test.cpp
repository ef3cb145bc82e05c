// The rules for a bandwidth, and the kinds of cross-validation.
#include <nadaraya/core/threads.hpp>
#include <nadaraya/kernels/compact.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/stats/bandwidth.hpp>
#include <nadaraya/stats/density.hpp>
#include <nadaraya/stats/gaussian_process.hpp>

#include "tests/stats/cars.hpp"

namespace tests {
namespace {

TEST_F(Cars, TheRulesEqualThoseOfR) {
  // R's `islands`, from The World Almanac and Book of Facts, 1975.
  const Matrix<double> islands =
      column({11506, 5500, 16988, 2968, 16, 184, 23,   280, 84, 73,  25, 43, 21, 82, 3745, 840,
              13,    30,   30,    89,   40, 33,  49,   14,  42, 227, 16, 36, 29, 15, 306,  44,
              58,    43,   9390,  32,   13, 29,  6795, 16,  15, 183, 14, 26, 19, 13, 12,   82});
  EXPECT_TRUE(agrees(nw::robust_bandwidth(islands), column({50.397670274})));
  // R bins the distances, and the sample for dpill.
  EXPECT_NEAR(nw::sheather_jones_bandwidth(islands)[0], 14.75139, 1e-3);
  EXPECT_NEAR(nw::sheather_jones_bandwidth(both, nw::Threads{2})[1], 10.60932, 1e-4);
  EXPECT_NEAR(nw::plug_in_bandwidth(speed, distance)[0], 2.0331, 5e-3);
  EXPECT_NEAR(nw::cross_validate_bandwidth(distance, nw::Gaussian{}).bandwidth[0], 14.109, 0.02);
}

TEST_F(Cars, TheRulesFollowUnitsAndWeights) {
  const auto all = [](const Matrix<double>& x, const Matrix<double>& y,
                      const Eigen::VectorXd& weights) {
    const nw::SampleWeights w{weights};
    return column({nw::scott_bandwidth(x, w)[0], nw::silverman_bandwidth(x, w)[0],
                   nw::robust_bandwidth(x, w)[0], nw::sheather_jones_bandwidth(x, w)[0],
                   nw::plug_in_bandwidth(x, y, w)[0]});
  };
  const Matrix<double> weighted = all(speed, distance, counts);
  EXPECT_TRUE(
      near(all((speed.array() + 1e6) * 0x1p-300, 1e200 * distance, 1e-90 * counts) * 0x1p300,
           weighted, 1e-8));
  EXPECT_GT((weighted - all(speed, distance, Eigen::VectorXd::Ones(50))).cwiseAbs().minCoeff(),
            0.01);

  // Rows of next to no weight count next to nothing.
  Eigen::VectorXd faint = Eigen::VectorXd::Constant(50, 1e-10);
  faint.head(43).setOnes();
  EXPECT_TRUE(near(all(speed, distance, faint),
                   all(speed.topRows(43), distance.topRows(43), faint.head(43)), 1e-6));
}

TEST_F(Cars, ARuleNamesWhatASampleLacks) {
  const Matrix<double> tied = column({1, 5, 5, 5, 5, 5, 5, 9});
  EXPECT_REFUSED(nw::sheather_jones_bandwidth(tied), "middle half of column 0");
  EXPECT_TRUE(near(nw::robust_bandwidth(tied), 0.9 * nw::scott_bandwidth(tied)));
  EXPECT_REFUSED(nw::sheather_jones_bandwidth(column({2, 2, 2})), "constant");
  EXPECT_REFUSED(nw::robust_bandwidth(column({1, 2}), nw::SampleWeights{1, 0}),
                 "two rows with weight");
  EXPECT_REFUSED(nw::plug_in_bandwidth(tied, tied), "5 distinct");
  EXPECT_REFUSED(nw::plug_in_bandwidth(speed.topRows(5), distance.topRows(5)), "6 rows");
  EXPECT_REFUSED(nw::plug_in_bandwidth(speed, 2 * speed), "no noise");
  EXPECT_REFUSED(nw::plug_in_bandwidth(speed, 0 * speed), "constant");
  EXPECT_REFUSED(nw::plug_in_bandwidth(both, distance), "1 columns");
}

TEST_F(Cars, LeavingOutABlockEqualsFitsWithoutIt) {
  const nw::SampleWeights weights{counts};
  const nw::LeaveBlockOut block{3};
  const Matrix<double> x = distance;  // which is in no order
  const auto curve =
      nw::cross_validate_bandwidth(x, speed, nw::Gaussian{}, nw::Degree{1}, block, weights);
  const auto density = nw::cross_validate_bandwidth(x, nw::Gaussian{}, block, weights);
  double squares = 0;
  double logs = 0;
  for (Index i = 0; i < 50; ++i) {
    Eigen::VectorXd rest = counts;
    for (Index j = std::max<Index>(0, i - 3); j <= std::min<Index>(49, i + 3); ++j) rest[j] = 0;
    const nw::KernelRegression fit(x, speed, nw::Gaussian{curve.bandwidth}, nw::Degree{1},
                                   nw::SampleWeights{rest});
    squares += counts[i] * (fit.predict(x.row(i)) - speed.row(i)).squaredNorm();
    logs +=
        counts[i] * nw::KernelDensity(x, nw::Gaussian{density.bandwidth}, nw::SampleWeights{rest})
                        .log_density(x.row(i))[0];
  }
  EXPECT_NEAR(curve.error, squares / counts.sum(), 1e-10);
  EXPECT_NEAR(density.error, -logs / counts.sum(), 1e-10);
  EXPECT_REFUSED(nw::cross_validate_bandwidth(x, nw::Gaussian{}, nw::LeaveBlockOut{25}),
                 "from 0 to 24");
}

TEST_F(Cars, ASearchSaysWhenItEndsAtAnEdge) {
  const auto search = nw::cross_validate_bandwidth(speed, distance, nw::Gaussian{});
  EXPECT_FALSE(search.at_edge);
  const auto [bandwidth, error, evaluations, converged, at_edge] = search;
  EXPECT_EQ(error, search.error);
  // A line needs no window, and a few whole numbers no more width than hides their steps.
  const Eigen::VectorXd x = Eigen::VectorXd::LinSpaced(50, 0, 49);
  const Eigen::VectorXd zigzag = x + (std::numbers::pi * x.array()).cos().matrix();
  EXPECT_TRUE(nw::cross_validate_bandwidth(x, zigzag, nw::Gaussian{}, nw::Degree{1}).at_edge);
  EXPECT_TRUE(nw::cross_validate_bandwidth(x.head(4).replicate(20, 1), nw::Gaussian{}).at_edge);
  // A compact kernel has to reach from the last row, 120, to the one before it, 93.
  EXPECT_GT(nw::cross_validate_bandwidth(distance, nw::Epanechnikov{}).bandwidth[0], 27);
}

}  // namespace
}  // namespace tests
