// The elementary functions on packs, against the standard library's.
#include "tests/support/testing.hpp"

namespace tests {
namespace {

template <class T>
class PackMath : public testing::Test {
 protected:
  /// Within `ulps` units in the last place of the right value, or of `floor` if that is larger.
  template <class Function>
  static void check(const Function& function, Matrix<T> x, double ulps, double floor = 0) {
    const Matrix<T> edges =
        row({0, -0.0, 1, -1, inf, -inf, nan, std::numeric_limits<T>::denorm_min()})
            .template cast<T>();
    x.leftCols(edges.cols()) = edges;
    Matrix<T> got = x;
    nw::detail::transform(nw::detail::Scores<T>{got.data(), 0, 1, got.size()},
                          [&](const auto& pack, Index, Index)
                              NADARAYA_INLINE_LAMBDA { return function(pack); });
    const Matrix<double> want = wide(x).unaryExpr(
        [&](double value) { return static_cast<double>(static_cast<T>(function(value))); });
    const Matrix<double> scale = want.array().isFinite().select(
        want.array().abs().max(std::max<double>(floor, std::numeric_limits<T>::min())), 1);
    EXPECT_TRUE(near(wide(got).cwiseQuotient(scale), want.cwiseQuotient(scale),
                     ulps / 2 * std::numeric_limits<T>::epsilon()));
  }

  static Matrix<T> between(double low, double high) {
    return Random().matrix<T>(1, 1 << 14, low, high);
  }
};

using Precisions = testing::Types<float, double>;
TYPED_TEST_SUITE(PackMath, Precisions, );

TYPED_TEST(PackMath, Exp) {
  this->check([](auto x) { return nw::exp(x); }, this->between(-800, 800), 2);
}
TYPED_TEST(PackMath, Log) {
  this->check([](auto x) { return nw::log(x); }, this->between(-80, 80).array().exp(), 3);
}
TYPED_TEST(PackMath, Tanh) {
  this->check([](auto x) { return nw::tanh(x); }, this->between(-3, 3).array().cube(), 4);
}
TYPED_TEST(PackMath, Sqrt) {
  this->check([](auto x) { return nw::sqrt(x); }, this->between(-1, 100), 1);
}
TYPED_TEST(PackMath, Floor) {
  this->check([](auto x) { return nw::floor(x); }, this->between(-300, 300).array().cube(), 0);
}
TYPED_TEST(PackMath, Sin) {
  this->check([](auto x) { return nw::sin(x); }, this->between(-1000, 1000), 3, 1);
}
TYPED_TEST(PackMath, Cos) {
  this->check([](auto x) { return nw::cos(x); }, this->between(-1000, 1000), 3, 1);
}
TYPED_TEST(PackMath, Pow) {
  this->check([](auto x) { return nw::pow(x, -3); }, this->between(-9, 9), 3);
}
TYPED_TEST(PackMath, MinAndMaxKeepNan) {
  this->check([](auto x) { return nw::min(nw::max(x, -2), 3); }, this->between(-9, 9), 0);
}

TEST(Isa, TheEnvironmentCapsIt) {
  using nw::detail::IsaLevel;
  EXPECT_EQ(nw::detail::isa_cap(nullptr), IsaLevel::avx512);
  EXPECT_EQ(nw::detail::isa_cap("avx2"), IsaLevel::avx2);
  EXPECT_REFUSED(nw::detail::isa_cap("sse9"), "\"sse9\"");
  const char* const cap = std::getenv("NADARAYA_MAX_ISA");
  if (cap != nullptr) {
    EXPECT_EQ(nw::isa(), cap);
  }
}

}  // namespace
}  // namespace tests
