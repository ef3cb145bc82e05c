#include <future>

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
