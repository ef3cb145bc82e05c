#include <functional>
#include <future>
#include <nadaraya/backward.hpp>
#include <nadaraya/core/threads.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/linear/memory_gradients.hpp>
#include <nadaraya/masks/lambda.hpp>
#include <nadaraya/stats/density.hpp>
#include <nadaraya/stats/gaussian_process.hpp>
#include <nadaraya/stats/regression.hpp>
#include <nadaraya/transformer/cache_arrays.hpp>
#include <nadaraya/transformer/multi_head_gradients.hpp>

#include "tests/support/testing.hpp"

namespace tests {
namespace {

class Threading : public testing::Test {
 protected:
  const Matrix<float> x = Random().matrix(600, 32);
  const Matrix<float> serial = nw::attention(x, x, x, nw::Causal{});
};

struct Backwards {
  int calls = 0;

  [[nodiscard]] static int concurrency() { return 3; }
  void parallel_for(Index n, auto&& task) {
    ++calls;
    while (n > 0) task(--n);
  }
};

TEST_F(Threading, AnyExecutorServes) {
  Backwards executor;
  EXPECT_TRUE(same(nw::attention(x, x, x, nw::Causal{}, executor), serial));
  EXPECT_EQ(executor.calls, 1);
}

TEST_F(Threading, ACallFromInsideItsOwnPoolEnds) {
  Eigen::ThreadPool pool(2);
  std::array<std::promise<Matrix<float>>, 2> results;
  for (auto& result : results)
    pool.Schedule(
        [&] { result.set_value(nw::attention(x, x, x, nw::Causal{}, nw::Threads{pool})); });
  for (auto& result : results) EXPECT_TRUE(same(result.get_future().get(), serial));
}

TEST_F(Threading, ConcurrentCallsShareDataAndAPool) {
  const nw::Threads pool{3};
  std::array<std::future<Matrix<float>>, 4> results;
  for (auto& result : results)
    result =
        std::async(std::launch::async, [&] { return nw::attention(x, x, x, nw::Causal{}, pool); });
  for (auto& result : results) EXPECT_TRUE(same(result.get(), serial));
}

/// Each of three threads has to get what one gets alone.
void expect_same_at_once(const std::function<Matrix<float>()>& call) {
  const Matrix<float> alone = call();
  std::array<std::future<Matrix<float>>, 3> results;
  for (auto& result : results) result = std::async(std::launch::async, call);
  for (auto& result : results) EXPECT_TRUE(same(result.get(), alone));
}

TEST_F(Threading, ConcurrentCallsShareLayersCachesAndEstimators) {
  const nw::Threads pool{2};
  const Matrix<float> weight = x.topRows(32);
  const nw::MultiHeadAttention<> layer(
      {2, weight, weight, weight, weight, {}, {}, nw::Rope({.head_dim = 16})});
  auto prompt = layer.make_cache();
  layer(x, prompt);
  expect_same_at_once([&] {
    auto beam = prompt;
    return layer(x.topRows(20), beam, nw::Causal{}, pool);
  });

  const nw::KernelRegression fit(x.col(0), x.col(1), nw::Gaussian{0.1}, nw::Degree{1});
  expect_same_at_once([&] { return fit.predict(x.col(2), pool); });
  expect_same_at_once(
      [&] { return nw::KernelDensity(x.col(0), nw::Gaussian{}).density(x.col(1), pool); });
  expect_same_at_once([&] { return nw::backward(x, x, x, x, nw::Causal{}, pool).keys; });
  expect_same_at_once([&] {
    nw::MemoryState state({.heads = 2, .key_dim = 16, .value_dim = 16});
    return nw::scan(x, x, x, state, nw::retention(0.9), pool);
  });
}

TEST_F(Threading, TheLastOwnerOfAPageMayWriteToIt) {
  nw::KvCache cache({.heads = 1, .key_dim = 32, .value_dim = 32});
  cache.append(x.topRows(9), x.topRows(9));
  std::optional beam = cache;
  std::atomic<bool> done = false;  // relaxed, so that only the page's own count orders the two
  auto read = std::async(std::launch::async, [&] {
    Matrix<float> keys = beam->keys();
    beam.reset();
    done.store(true, std::memory_order_relaxed);
    return keys;
  });
  while (!done.load(std::memory_order_relaxed)) std::this_thread::yield();
  cache.truncate(1);
  cache.append(x.bottomRows(8), x.bottomRows(8));
  EXPECT_TRUE(same(read.get(), x.topRows(9)));
}

TEST_F(Threading, AnExceptionFromACallbackReachesTheCaller) {
  const nw::Threads pool{3};
  nw::Workspace workspace;
  const auto failing =
      nw::mask([](nw::At at) { return at.query != 300 ? true : throw std::domain_error("mine"); });
  EXPECT_THROW(nw::attention(x, x, x, failing, pool, workspace), std::domain_error);
  EXPECT_TRUE(same(nw::attention(x, x, x, nw::Causal{}, pool, workspace), serial));
}

TEST_F(Threading, AWorkspaceServesOneCallAtATime) {
  nw::Workspace workspace;
  const auto nested =
      nw::mask([&](nw::At) { return nw::attention(x, x, x, workspace).size() > 0; });
  EXPECT_REFUSED(nw::attention(x, x, x, nested, workspace), "in use by another call");
}

}  // namespace
}  // namespace tests
