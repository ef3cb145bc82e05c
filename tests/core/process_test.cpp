// A `Threads` in a process that runs out of room, forks or ends. Each case runs in a child.
#include <nadaraya/core/threads.hpp>
#include <sys/resource.h>
#include <sys/wait.h>

#include "tests/support/testing.hpp"

namespace tests {
namespace {

/// The status with which a child that runs `body` ends. One that hangs is ended by an alarm.
int status_of_child(const std::function<bool()>& body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    std::exit(body() ? 0 : 1);  // NOLINT(concurrency-mt-unsafe): static destructors are the point
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

class Process : public testing::Test {
 protected:
  const Matrix<float> x = Random().matrix(600, 32);
  const Matrix<float> serial = nw::attention(x, x, x);

  [[nodiscard]] bool is_right_on(const nw::Threads& pool) const {
    return nw::attention(x, x, x, pool) == serial;
  }
};

TEST_F(Process, ThreadsThatCannotStartAreRefused) {
  EXPECT_EQ(status_of_child([&] {
              const rlimit gibibyte{1 << 30, 1 << 30};
              return setrlimit(RLIMIT_AS, &gibibyte) == 0 &&
                     refuses([] { nw::Threads{16000}; }, "could start only") &&
                     is_right_on(nw::Threads{2});
            }),
            0);
}

TEST_F(Process, AChildMayUseAndDestroyItsParentsThreads) {
  std::optional<nw::Threads> pool(std::in_place, 4);
  for (int i = 0; i < 20; ++i) {
    ASSERT_TRUE(is_right_on(*pool));
    ASSERT_EQ(status_of_child([&] {
                const bool is_right = is_right_on(*pool);
                pool.reset();
                return is_right && is_right_on(nw::Threads{2});
              }),
              0);
  }
}

TEST_F(Process, AHelperMayArriveWhileStaticsAreDestroyed) {
  EXPECT_EQ(status_of_child([&] {
              static std::atomic<bool> is_ending = false;
              static Eigen::ThreadPool busy(2);
              static const nw::Threads global{3};
              for (int i = 0; i < 2; ++i) busy.Schedule([] { is_ending.wait(false); });
              return std::atexit([] { is_ending = true, is_ending.notify_all(); }) == 0 &&
                     is_right_on(nw::Threads{busy}) && is_right_on(global);
            }),
            0);
}

}  // namespace
}  // namespace tests
