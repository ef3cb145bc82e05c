#include <nadaraya/core/threads.hpp>
#include <nadaraya/kernels/compact.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/kernels/lambda.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/tolerance.hpp>

#include "tests/support/samples.hpp"

namespace tests {
namespace {

/// All kinds of profile in two types, which keeps the test quick to compile.
template <bool InLogs>
struct AnyProfile {
  using Geometry = nw::SquaredDistance;
  nw::Bandwidth bandwidth;
  Index kind;

  [[nodiscard]] auto log_weight(const auto& r2) const requires InLogs {
    if (kind == 0) return nw::Gaussian::log_weight(r2);
    return kind == 1 ? nw::Laplacian::log_weight(r2) : 30 - 0.7 * nw::log(1 + r2);
  }
  [[nodiscard]] auto weight(const auto& r2) const {
    if (kind == 0) return 1 / (1 + r2);
    if (kind == 1) return nw::Epanechnikov::weight(r2);
    if (kind == 2) return nw::Uniform::weight(r2);
    if (kind == 3) return nw::Tricube::weight(r2);
    // A step, and a shoulder on a long tail.
    return nw::where(r2 < 0.3, 2, 1) / (1 + r2) + 1 / (1 + nw::pow(r2, 8));
  }
};

/// The promise, for each query. A log weight far below 0 has its own rounding in both.
testing::AssertionResult keeps_promise(const nw::Partial<double>& got,
                                       const nw::Partial<double>& want, double e, double largest) {
  for (Index i = 0; i < want.out.rows(); ++i) {
    const double a = got.log_weight(i, 0);
    const double b = want.log_weight(i, 0);
    if (a == -inf && b == -inf) continue;
    const double allowed = e + 2e-15 * std::abs(b);
    const double ratio = std::exp(a - b);
    const double gap = (ratio * got.out.row(i) - want.out.row(i)).cwiseAbs().maxCoeff();
    if (allowed > 1 ? std::abs(a - b) <= allowed
                    : std::abs(ratio - 1) <= allowed && gap <= allowed * largest)
      continue;
    return testing::AssertionFailure() << "query " << i << " has the log total " << a << " for "
                                       << b << ", and a sum that is off by " << gap;
  }
  return testing::AssertionSuccess();
}

TEST(Tolerance, HoldsForEachQueryOfRandomCalls) {
  Index approximated = 0;
  const Index count = draws(60);
  for (Index seed = 0; seed < count; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    const Index columns = random.pick({1, 1, 2, 2, 3});
    const Index rows = random.integer(800, count > 60 && random.one_in(4) ? 12000 : 2500);
    const auto spread = static_cast<Spread>(seed % spreads);
    const double unit = random.one_in(4) ? std::exp(random.uniform(-40, 40)) : 1;
    const double origin = random.one_in(3) ? 1e9 : 0;
    const Matrix<double> x = (draw_points(random, spread, rows, columns).array() + origin) * unit;
    const bool at_keys = random.one_in(2);
    const Matrix<double> queries =
        at_keys
            ? x
            : Matrix<double>((random.matrix<double>(900, columns, -9, 9).array() + origin) * unit);
    const Matrix<double> y = random.matrix<double>(rows, random.pick({1, 1, 3}));
    const double width = unit * std::exp(random.uniform(-4, 2));
    const Eigen::VectorXd h =
        width * random.matrix<double>(random.one_in(2) ? 1 : columns, 1, 1, 4);
    const double e = std::pow(10, -random.uniform(0.5, 11));
    const auto own = at_keys && random.one_in(2) ? std::optional(nw::LeaveOneOut{}) : std::nullopt;
    const auto check = [&](const auto& kernel) {
      const auto sum = [&](std::optional<nw::Tolerance> tolerance, Index threads) {
        return nw::partial(queries, x, y, kernel, own, tolerance, nw::Threads{threads});
      };
      const auto got = sum(nw::Tolerance{e}, 1);
      const auto want = sum({}, 1);
      EXPECT_TRUE(keeps_promise(got, want, e, 1));
      approximated += same(got.out, want.out) ? 0 : 1;
      if (seed % 4 != 0) return;
      const auto threaded = sum(nw::Tolerance{e}, 3);
      EXPECT_TRUE(same(threaded.out, got.out) && same(threaded.log_weight, got.log_weight));
    };
    const Index kind = random.pick({0, 0, 0, 1, 2, 3, 4, 5, 6, 7});
    kind < 3 ? check(AnyProfile<true>{h, kind}) : check(AnyProfile<false>{h, kind - 3});
  }
  EXPECT_GT(approximated, count * 3 / 4);
}

class Summed : public testing::Test {
 protected:
  Random random;
  const Matrix<double> x = draw_points(random, Spread::normal, 1500, 1);
  const Matrix<double> y = random.matrix<double>(1500, 2);
  const nw::Gaussian kernel{0.3};
  const nw::Tolerance loose{1e-3};
};

TEST_F(Summed, FarFewerPairsAreWeighed) {
  static std::atomic<Index> weighed;
  const auto counted = nw::radial([](auto r2) {
    weighed += Index{sizeof(r2) / sizeof(double)};
    return 1 / (1 + 100 * r2);
  });
  const Matrix<double> many = draw_points(random, Spread::heavy_tails, 20000, 1);
  (void)nw::smooth(many, many, many, counted, nw::Tolerance{1e-6});
  EXPECT_LT(weighed.exchange(0), 20000 * 20000 / 50);
}

TEST_F(Summed, ItServesTheOptionsOfTheOutput) {
  const auto both = [&](const auto&... options) {
    const Matrix<double> got = nw::smooth(x, x, y, kernel, nw::Tolerance{1e-9}, options...);
    const Matrix<double> want = nw::smooth(x, x, y, kernel, options...);
    EXPECT_TRUE(near(got, want, 1e-6));
    EXPECT_FALSE(same(got, want));
  };
  both(nw::Unnormalized{});
  both(nw::Sinks{3.0});
  const Matrix<double> wide_grid = random.matrix<double>(600, 1, -9, 9);
  EXPECT_TRUE(near(nw::smooth(wide_grid, x, y, nw::Epanechnikov{0.5}, nw::IfEmpty{7}, loose),
                   nw::smooth(wide_grid, x, y, nw::Epanechnikov{0.5}, nw::IfEmpty{7}), 2e-3));
}

TEST_F(Summed, EachSequenceAndHeadIsSummedAsIfAlone) {
  const Matrix<float> q = random.matrix(3 * 1000, 4), k = random.matrix(3 * 1000, 2);
  const auto call = [&](Index first, Index items, const nw::KeyLengths& lengths, auto tolerance) {
    return nw::smooth(nw::heads(q.middleRows(1000 * first, 1000 * items), 4, items),
                      nw::heads(k.middleRows(1000 * first, 1000 * items), 2, items),
                      nw::heads(k.middleRows(1000 * first, 1000 * items), 2, items), kernel,
                      lengths, std::optional<nw::Tolerance>(tolerance));
  };
  const Matrix<float> all = call(0, 3, {1000, 20, 900}, loose);
  const Matrix<float> exact = call(0, 3, {1000, 20, 900}, std::nullopt);
  EXPECT_TRUE(near(all, exact, 2e-3));
  EXPECT_FALSE(same(all.topRows(1000), exact.topRows(1000)));
  EXPECT_TRUE(same(all.middleRows(1000, 1000), exact.middleRows(1000, 1000)));
  EXPECT_TRUE(same(all.bottomRows(1000), call(2, 1, {900}, loose)));
}

TEST_F(Summed, WhatBoxesCannotDoIsExact) {
  const auto is_exact = [](const nw::Tolerance& tolerance, const auto&... arguments) {
    return same(nw::smooth(arguments..., tolerance),
                nw::smooth(arguments..., std::optional<nw::Tolerance>()));
  };
  const Matrix<double> four = random.matrix<double>(1500, 4);
  const Matrix<double> moved = x.array() + 0.1;
  const Eigen::VectorXd each = random.matrix<double>(1500, 1, 0.1, 1);
  Matrix<double> spoiled = x;
  spoiled(7, 0) = nan;
  const Matrix<float> narrow = x.cast<float>();
  EXPECT_FALSE(is_exact(loose, x, x, y, kernel));
  EXPECT_TRUE(is_exact(nw::Tolerance{1e-15}, x, x, y, kernel));
  EXPECT_TRUE(is_exact(nw::Tolerance{1e-8}, narrow, narrow, narrow, kernel));
  EXPECT_TRUE(is_exact(loose, four, four, y, kernel));
  EXPECT_TRUE(is_exact(loose, x, x, y, nw::Gaussian{nw::per_query(each)}));
  EXPECT_TRUE(is_exact(loose, spoiled, x, y, kernel));
  EXPECT_TRUE(is_exact(loose, x, spoiled, y, kernel));
  EXPECT_TRUE(is_exact(loose, x, x, spoiled, kernel));
  EXPECT_TRUE(is_exact(loose, x, x, y, kernel, nw::Causal{}));
  EXPECT_TRUE(is_exact(loose, moved, x, y, kernel, nw::LeaveOneOut{}));
  EXPECT_FALSE(is_exact(loose, x, x, y, kernel, nw::Bias{each.transpose()}));
  const Matrix<double> of_pairs = each * each.transpose();
  EXPECT_TRUE(is_exact(loose, x, x, y, kernel, nw::Bias{of_pairs}));
  EXPECT_TRUE(is_exact(loose, x, x, y, nw::Gaussian{nw::per_key(each)}));
  EXPECT_TRUE(is_exact(loose, x, x, y, nw::radial([](auto r2) { return r2 * nw::exp(-r2); })));
}

TEST_F(Summed, OneHeavyOrLoneRowLeavesOnlyItselfOut) {
  Matrix<double> tied = (x.array() * 2).round();
  tied(0, 0) = 40;
  EXPECT_TRUE(keeps_promise(nw::partial(tied, tied, y, kernel, nw::LeaveOneOut{}, loose),
                            nw::partial(tied, tied, y, kernel, nw::LeaveOneOut{}), 1e-3, 1));
}

TEST_F(Summed, AToleranceLiesBetweenZeroAndOne) {
  for (const double e : {0.0, 1.0, -1e-3, inf, nan})
    EXPECT_REFUSED(nw::Tolerance{e}, "between 0 and 1");
  EXPECT_REFUSED(nw::smooth(x, x, y, kernel, loose, loose), "at most one Tolerance");
}

}  // namespace
}  // namespace tests
