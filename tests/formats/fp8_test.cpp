// Numbers of 8 bits: alone, in a view, and in a cache.
#include <nadaraya/formats/fp8.hpp>
#include <nadaraya/transformer/cache_arrays.hpp>
#include <nadaraya/transformer/cache_attention.hpp>

#include "tests/support/hex.hpp"
#include "tests/support/pages.hpp"
#include "tests/support/testing.hpp"

namespace tests {
namespace {

/// A code's number, by the definition of its format.
template <int ExponentBits>
double number_of(int code) {
  constexpr int mantissa_bits = 7 - ExponentBits, bias = (1 << (ExponentBits - 1)) - 1;
  const int size = code & 127, exponent = size >> mantissa_bits,
            fraction = size % (1 << mantissa_bits);
  double x = std::ldexp(fraction + (exponent > 0 ? 1 << mantissa_bits : 0),
                        std::max(exponent, 1) - bias - mantissa_bits);
  if (size >= (ExponentBits == 4 ? 127 : 124)) x = size == 124 ? inf : nan;
  return code < 128 ? x : -x;
}

template <int ExponentBits>
void check_all_codes() {
  using S = nw::Fp8<ExponentBits>;
  std::array<S, 256> all;
  Matrix<double> wanted(1, 256);
  for (int code = 0; code < 256; ++code) {
    all.begin()[code].bits = static_cast<std::uint8_t>(code);
    const auto x = static_cast<float>(wanted(code) = number_of<ExponentBits>(code));
    EXPECT_TRUE(same(row({static_cast<float>(all.begin()[code])}), row({x}))) << code;
    EXPECT_EQ(S(x).bits & (std::isnan(x) ? 127 : 255), std::isnan(x) ? 127 : code);
    const auto middle = static_cast<float>((x + number_of<ExponentBits>(code + 1)) / 2);
    if (!std::isfinite(middle) || code % 128 == 127) continue;
    EXPECT_EQ(S(middle).bits, code + code % 2);
    EXPECT_EQ(S(std::nextafter(middle, 0.0F)).bits, code);
    EXPECT_EQ(S(std::nextafter(middle, 2 * middle)).bits, code + 1);
  }
  const Matrix<float> one = Matrix<float>::Ones(1, 1);
  EXPECT_TRUE(
      same(nw::attention(one, one, nw::Heads<const S>(all.data(), {1, 1, 1, 256})), wanted));
  EXPECT_FALSE(std::isfinite(static_cast<float>(S(1e5F))));
}

TEST(Fp8, EveryCodeIsReadAndRoundedAsDefined) {
  check_all_codes<4>();
  check_all_codes<5>();
}

// PyTorch made these bytes and read them back; see bench/checks/model_values.py.
TEST(Fp8, AreThoseOfPyTorch) {
  const auto expect = []<class S>(const std::vector<S>& theirs, const Matrix<double>& numbers) {
    for (Index i = 0; i < 16; ++i) {
      const double given =
          wave(0.7, 1, 16)(i) * std::pow(10, -3 + 5.65 * static_cast<double>(i) / 15);
      EXPECT_EQ(S(static_cast<float>(given)).bits, theirs.begin()[i].bits) << i;
      EXPECT_NEAR(static_cast<float>(theirs.begin()[i]), numbers(i), 1e-6 * std::abs(numbers(i)));
    }
  };
  expect(blocks_from<nw::Fp8E4M3>("000103028699a3a9093d4c5453def2fe"),
         row({0, 0.001953125, 0.005859375, 0.00390625, -0.01171875, -0.0703125, -0.171875, -0.28125,
              0.01757812, 1.625, 6, 12, 11, -28, -160, -448}));
  expect(blocks_from<nw::Fp8E5M2>("11191d1da2acb2b4243e464a49cfd9df"),
         row({0.0006103516, 0.002441406, 0.004882812, 0.004882812, -0.01171875, -0.0625, -0.1875,
              -0.25, 0.015625, 1.5, 6, 12, 10, -28, -160, -448}));
}

TEST(Fp8, ViewsAndCachesOfAnyWidthEqualTheirNumbers) {
  constexpr std::size_t room = std::size_t{1} << 16;
  const Pages memory(2 * room);
  auto* const end = reinterpret_cast<nw::Fp8E4M3*>(memory.open(0, room) + room);
  for (const Index width : {3, 40, 64, 131}) {
    Random random(width);
    const Matrix<float> x = random.matrix(290, width, -3, 3);
    nw::KvCache<nw::Fp8E4M3, nw::Fp8E5M2> cache({.key_dim = width, .value_dim = width});
    cache.append(x, x);
    const auto opened = nw::from_arrays<nw::Fp8E4M3, nw::Fp8E5M2>(nw::to_arrays(cache));
    const Matrix<float> k = x.unaryExpr([](float n) { return static_cast<float>(nw::Fp8E4M3(n)); });
    const Matrix<float> v = x.unaryExpr([](float n) { return static_cast<float>(nw::Fp8E5M2(n)); });
    EXPECT_TRUE(same(opened.keys(), k));
    EXPECT_TRUE(same(opened.values(), v));
    std::transform(x.data(), x.data() + x.size(), end - x.size(),
                   [](float n) { return nw::Fp8E4M3(n); });
    const nw::Heads<const nw::Fp8E4M3> view(end - x.size(), {1, 1, 290, width});
    for (const Index queries : {1, 2, 3, 7, 40}) {
      const Matrix<float> q = random.matrix(queries, width);
      EXPECT_TRUE(near(nw::attention(q, cache, nw::Causal{}),
                       nw::reference::attention(q, k, v, nw::Causal{})));
      EXPECT_TRUE(near(nw::attention(q, view, view, nw::Causal{}),
                       nw::reference::attention(q, k, k, nw::Causal{})));
    }
    EXPECT_REFUSED(cache.append(1000 * x, x), "too large");
    EXPECT_EQ(cache.size(), 290);
  }
}

}  // namespace
}  // namespace tests
