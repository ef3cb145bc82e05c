// Random calls that are large and odd enough to reach every route, against the reference on a few
// of their rows. NADARAYA_DRAWS / 100 sets how many of each kind there are.
#include <nadaraya/core/threads.hpp>
#include <nadaraya/kernels/compact.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/linear/features.hpp>
#include <nadaraya/masks/lambda.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/modifiers/formulas.hpp>
#include <nadaraya/stats/gaussian_process.hpp>
#include <nadaraya/stats/regression.hpp>
#include <nadaraya/transformer/cache_arrays.hpp>
#include <nadaraya/transformer/cache_attention.hpp>

#include "tests/support/testing.hpp"

namespace tests {
namespace {

void for_each_draw(const std::function<testing::AssertionResult(Random&, bool single)>& draw) {
  const char* const wanted = std::getenv("NADARAYA_DRAWS");
  for (Index seed = 0; seed < (wanted != nullptr ? std::stol(wanted) / 100 : 12); ++seed) {
    Random random(seed);
    ASSERT_TRUE(draw(random, seed % 2 == 0)) << "seed " << seed;
  }
}

double power_of_two(Random& random, Index most) {
  return std::exp2(static_cast<double>(random.integer(-most, most)));
}

/// Columns that are plain, mostly 0, with outliers, or growing with `x` over 15 orders of
/// magnitude.
template <class T>
Matrix<T> odd_values(Random& random, const Eigen::VectorXd& x, Index columns) {
  Matrix<double> v = random.matrix<double>(x.size(), columns);
  const double range = std::max(1.0, x.maxCoeff() - x.minCoeff());
  for (auto column : v.colwise()) {
    const Index kind = random.integer(0, 3);
    if (kind == 1) column = (column.array() > 0.99).template cast<double>();
    for (int i = 0; kind == 2 && i < 3; ++i) column[random.integer(0, x.size() - 1)] *= 1e15;
    if (kind == 3) column.array() *= (35 * (x.array() - x.minCoeff()) / range).exp();
    column *= power_of_two(random, 20);
  }
  return v.cast<T>();
}

/// `mean_of(values)` is the reference. An error counts against the mean of |values|, and not
/// against 1, so that it shows at any scale. Weights below 2^-100, or 2^-900, count as 0.
template <class T, class MeanOf>
testing::AssertionResult is_near_at_its_scale(const Matrix<T>& got, const Matrix<T>& v,
                                              const MeanOf& mean_of,
                                              double allowed = tolerance<T>) {
  const Matrix<double> wanted = wide(mean_of(v));
  const double dropped = static_cast<double>(v.rows()) * wide(v).cwiseAbs().maxCoeff() *
                         (std::same_as<T, float> ? 0x1p-99 : 0x1p-899);
  const Matrix<double> scale =
      (wide(mean_of(v.cwiseAbs())).array() + (dropped + std::numeric_limits<T>::min()) / allowed)
          .unaryExpr([](double size) { return std::isnan(size) ? 1 : size; });
  return near(wide(got).cwiseQuotient(scale), wanted.cwiseQuotient(scale), allowed);
}

/// Clusters with ties on a grid of eighths, so that each distance is exact in float.
Matrix<double> clustered_points(Random& random, Index rows, Index columns) {
  const Matrix<double> centres = random.matrix<double>(random.pick({1, 3, 20}), columns, -30, 30);
  const double spread = columns == 1 ? 60 : 10;
  Matrix<double> x = random.matrix<double>(rows, columns, -spread, spread);
  for (auto point : x.rowwise()) point += centres.row(random.integer(0, centres.rows() - 1));
  if (random.one_in(2)) std::sort(x.data(), x.data() + (columns == 1 ? rows : 0));
  if (random.one_in(2)) x(random.one_in(2) ? 0 : rows / 2, 0) = 30000;
  return (8 * x).array().round() / 8;
}

template <class T>
testing::AssertionResult spatial_call_agrees(Random& random) {
  const Matrix<double> grid =
      clustered_points(random, random.integer(600, 3600), random.integer(1, 3));
  const double unit = power_of_two(random, std::same_as<T, float> ? 30 : 300);
  const double offset = random.one_in(2) ? 0 : std::same_as<T, float> ? 0x1p19 : 0x1p45;
  const Matrix<T> x = ((grid.array() + offset) * unit).template cast<T>();
  const Matrix<T> q = x.topRows(random.one_in(2) ? x.rows() : 70);
  const Matrix<T> v = odd_values<T>(random, grid.col(0), random.pick({1, 2, 9}));
  const double h = unit * power_of_two(random, 1);
  const Index kernel = random.integer(0, 2);
  const auto gaussian = kernel == 0 ? std::optional(nw::Gaussian{h}) : std::nullopt;
  const auto compact = kernel == 1 ? std::optional(nw::Epanechnikov{4 * h}) : std::nullopt;
  const auto laplacian = kernel == 2 ? std::optional(nw::Laplacian{h / 2}) : std::nullopt;
  const auto causal = random.maybe(nw::Causal{});
  const Index first = random.integer(0, q.rows() - 8);
  const Matrix<T> got =
      nw::smooth(q, x, v, gaussian, compact, laplacian, causal, nw::QueryOffset{0});
  return is_near_at_its_scale<T>(got.middleRows(first, 8), v, [&](const Matrix<T>& values) {
    return nw::reference::smooth(q.middleRows(first, 8), x, values, gaussian, compact, laplacian,
                                 causal, nw::QueryOffset{first});
  });
}

TEST(LargeCalls, SkippingByReach) {
  for_each_draw([](Random& random, bool single) {
    return single ? spatial_call_agrees<float>(random) : spatial_call_agrees<double>(random);
  });
}

// To the reference, a sample weight is a bias.
TEST(LargeCalls, RegressionWithWeightsOfAnySize) {
  for_each_draw([](Random& random, bool /*single*/) {
    const Matrix<double> x =
        clustered_points(random, random.integer(600, 3000), random.integer(1, 2));
    const Matrix<double> y = odd_values<double>(random, x.col(0), random.integer(1, 2));
    Matrix<double> logs = random.matrix<double>(1, x.rows(), -3, 3);
    logs -= (random.uniform(0, 8) * x.col(0).transpose().cwiseAbs()).cwiseMin(500);
    const nw::Gaussian kernel{power_of_two(random, 1)};
    const Matrix<double> got =
        nw::KernelRegression(x, y, kernel, nw::SampleWeights{logs.array().exp().eval()}).predict(x);
    const Index first = random.integer(0, x.rows() - 8);
    return is_near_at_its_scale<double>(got.middleRows(first, 8), y, [&](const Matrix<double>& v) {
      return nw::reference::smooth(x.middleRows(first, 8), x, v, kernel, nw::Bias{logs});
    });
  });
}

/// Few queries split the keys, and many on a feature map take linear time.
template <class T>
testing::AssertionResult long_call_agrees(Random& random, bool linear) {
  const Index keys = random.integer(2000, 7000);
  const Index queries = linear ? random.integer(3, keys + 50) : random.integer(3, 9);
  const Index kv_heads = random.pick({1, 2});
  const Index heads = kv_heads * random.pick({1, 3});
  const Index width = random.pick({1, 8, 17});
  const Matrix<T> q = random.matrix<T>(queries, heads * width);
  Matrix<T> k = random.matrix<T>(keys, kv_heads * width) * static_cast<T>(power_of_two(random, 2));
  k.row(random.integer(0, keys - 1)) *= 8;
  const Matrix<T> v = odd_values<T>(random, Eigen::VectorXd::LinSpaced(keys, 0, 1),
                                    kv_heads * random.pick({1, 16}));
  const auto features = linear ? std::optional(nw::Features{nw::EluPlusOne{}}) : std::nullopt;
  const auto causal = random.one_in(3) ? std::nullopt : std::optional(nw::Causal{});
  const auto window = random.maybe(
      nw::either(nw::Window{random.integer(0, 3000), 0}, nw::FirstTokens{random.integer(0, 300)}));
  const nw::KeyLengths length{random.one_in(2) ? keys : random.integer(0, keys)};
  const Index offset = random.one_in(2) ? keys - queries : random.integer(-5, keys);
  const Index first = random.integer(0, queries - 3);
  const Matrix<T> got =
      nw::attention(nw::heads(q, heads), nw::heads(k, kv_heads), nw::heads(v, kv_heads), features,
                    causal, window, length, nw::QueryOffset{offset}, random.maybe(nw::Threads{2}));
  return is_near_at_its_scale<T>(got.middleRows(first, 3), v, [&](const Matrix<T>& values) {
    return nw::reference::attention(nw::heads(q.middleRows(first, 3), heads),
                                    nw::heads(k, kv_heads), nw::heads(values, kv_heads), features,
                                    causal, window, length, nw::QueryOffset{offset + first});
  });
}

TEST(LargeCalls, SplitKeysAndTheLinearRoute) {
  for_each_draw([](Random& random, bool single) {
    const bool linear = random.one_in(2);
    return single ? long_call_agrees<float>(random, linear)
                  : long_call_agrees<double>(random, linear);
  });
}

struct EvictAtRandom {
  Random* random;
  void choose(const nw::CacheSlots& held, std::vector<Index>& evicted) const {
    const Index odds = random->pick({2, 9, 200});
    for (Index slot = 0; slot < held.size(); ++slot) {
      if (random->one_in(odds)) evicted.push_back(slot);
    }
  }
};

/// The reference gets the whole sequence, with a mask that hides what was evicted.
template <class Storage>
testing::AssertionResult cache_call_agrees(Random& random) {
  const Index width = random.pick({3, 16, 40});
  nw::KvCache<Storage> cache({2, width, width, random.pick({1, 7, 256})});
  for (int round = 0; round < 3; ++round) {
    cache.evict(EvictAtRandom{&random});
    Matrix<float> rows = random.matrix(random.integer(1, 1500), 2 * width);
    rows.col(1).array() += static_cast<float>(random.pick({0, 5}));
    cache.append(rows, rows.rowwise().reverse());
  }
  const std::span<const Index> positions = cache.held_slots().positions;
  Matrix<float> k = Matrix<float>::Zero(cache.next_position(), 2 * width);
  Matrix<float> v = k;
  Matrix<bool> held = Matrix<bool>::Zero(1, k.rows());
  const Matrix<float> stored_keys = cache.keys();
  const Matrix<float> stored_values = cache.values();
  for (Index slot = 0; const Index position : positions) {
    k.row(position) = stored_keys.row(slot);
    v.row(position) = stored_values.row(slot++);
    held(position) = true;
  }
  const Matrix<float> q = random.matrix(random.pick({1, 2, 10}), 4 * width);
  const auto causal = random.maybe(nw::Causal{});
  const auto alibi = random.maybe(nw::Alibi{});
  const auto window = random.maybe(
      nw::either(nw::FirstTokens{random.integer(0, 40)}, nw::Window{random.integer(0, 2000), 3}));
  return near(nw::attention(q, cache, causal, alibi, window),
              nw::reference::attention(nw::heads(q, 4), nw::heads(k, 2), nw::heads(v, 2), causal,
                                       alibi, window, held));
}

TEST(LargeCalls, CachesAfterEviction) {
  for_each_draw([](Random& random, bool single) {
    return single ? cache_call_agrees<float>(random) : cache_call_agrees<std::int8_t>(random);
  });
}

// This law needs no reference.
TEST(LargeCalls, APackedSequenceEqualsItselfAlone) {
  for_each_draw([](Random& random, bool linear) {
    const Matrix<double> x = random.matrix<double>(2500, 2, -4, 4);
    const Index begin = random.integer(0, 1200);
    const Index end = random.integer(begin, 2500);
    const auto features = linear ? std::optional(nw::Features{nw::EluPlusOne{}}) : std::nullopt;
    const auto gaussian = linear ? std::nullopt : std::optional(nw::Gaussian{0.1});
    const auto causal = random.maybe(nw::Causal{});
    const auto alibi = random.maybe(nw::Alibi{});
    const auto first = random.maybe(nw::FirstTokens{700});
    const auto smooth = [&](const Matrix<double>& rows, std::optional<nw::Segments> segments) {
      return nw::smooth(rows, rows, rows, features, gaussian, causal, alibi, first, segments);
    };
    return near(
        smooth(x, nw::Segments{{Index{0}, begin, end, x.rows()}}).middleRows(begin, end - begin),
        smooth(x.middleRows(begin, end - begin), std::nullopt));
  });
}

}  // namespace
}  // namespace tests
