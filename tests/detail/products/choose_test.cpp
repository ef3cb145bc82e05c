// The ways of the two products, on processors that are here and that are not. A lost way gives
// right results, so no other test would see it.
#include <nadaraya/detail/products/choose.hpp>
#include <nadaraya/explain.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/linear/features.hpp>
#include <nadaraya/masks/selected.hpp>
#include <nadaraya/product_bits.hpp>
#include <nadaraya/tolerance.hpp>
#include <nadaraya/transformer/cache_attention.hpp>
#include <sstream>

#include "tests/support/testing.hpp"

namespace tests {
namespace {

using nw::detail::Access;
using nw::detail::Factor;
using nw::detail::IsaLevel;
using nw::detail::Processor;
using nw::detail::Products;
using nw::detail::Way;

constexpr Processor sse2{};
constexpr Processor zen3{IsaLevel::avx2};
constexpr Processor alder_lake{.level = IsaLevel::avx2, .has_dots = true};
constexpr Processor skylake_server{IsaLevel::avx512};
constexpr Processor zen4{.level = IsaLevel::avx512, .has_dots = true};
constexpr Processor cortex_a72{.has_neon = true};
constexpr Processor graviton2{.has_neon = true, .has_dots = true};
constexpr Processor graviton3{.has_neon = true, .has_dots = true, .has_i8mm = true};

constexpr Factor halves{128};
constexpr Factor quantised{128, Access::by_rows, true};

Products ways(const Processor& processor, Index rows, const Factor& both, Index bits = 32,
              Index keys = 256) {
  return nw::detail::choose_products({rows, keys, both, both, bits}, processor);
}

constexpr Products both(Way way) { return {way, way}; }

TEST(ChooseProducts, ExactWaysFollowTheRowsAndTheLayout) {
  for (const Processor& any : {sse2, zen3, alder_lake, skylake_server, zen4, graviton3}) {
    EXPECT_EQ(ways(any, 4, halves), both(Way::thin));
    EXPECT_EQ(ways(any, 16, quantised), both(Way::thin));
    EXPECT_EQ(ways(any, 17, quantised), both(Way::packed));
    EXPECT_EQ(ways(any, 12, {32}), (Products{Way::packed, Way::thin}));
    EXPECT_EQ(ways(any, 4, {128, Access::none}), both(Way::packed));
    EXPECT_EQ(ways(any, 4, {128, Access::by_columns}), both(Way::thin_by_columns));
    EXPECT_EQ(ways(any, 4, {128, Access::by_columns}, 32, 63), both(Way::packed));
    EXPECT_EQ(ways(any, 4, {2}), (Products{Way::packed, Way::narrow}));
    EXPECT_EQ(ways(any, 4, {2}, 32, 8), both(Way::packed));
  }
  EXPECT_EQ(ways(zen3, 1, {8}), both(Way::thin));
  EXPECT_EQ(ways(zen4, 1, {8}), (Products{Way::packed, Way::narrow}));
}

TEST(ChooseProducts, PrefillRoundsWhereTheProcessorGains) {
  const Products mixed{Way::integers_16, Way::integers_8};
  const Products of_arm{Way::packed, Way::integers_8};
  const std::tuple<Processor, Products, Products> table[] = {
      {sse2, both(Way::packed), both(Way::packed)},
      {zen3, both(Way::integers_16), both(Way::integers_16)},
      {alder_lake, both(Way::integers_16), mixed},
      {skylake_server, both(Way::packed), both(Way::packed)},
      {zen4, both(Way::integers_16), mixed},
      {cortex_a72, both(Way::packed), both(Way::packed)},
      {graviton2, both(Way::packed), of_arm},
      {graviton3, both(Way::packed), of_arm}};
  for (const auto& [processor, in_16_bits, in_8_bits] : table) {
    EXPECT_EQ(ways(processor, 48, quantised, 16), in_16_bits);
    EXPECT_EQ(ways(processor, 48, halves, 8), in_8_bits);
    EXPECT_EQ(ways(processor, 47, halves, 8), both(Way::packed));
    EXPECT_EQ(ways(processor, 48, halves, 8, 63), both(Way::packed));
    EXPECT_EQ(ways(processor, 48, {31}, 8), both(Way::packed));
  }
}

TEST(ChooseProducts, DecodingMultipliesStoredIntegers) {
  for (const Processor& any : {zen3, alder_lake, skylake_server, zen4, cortex_a72, graviton3}) {
    EXPECT_EQ(ways(any, 1, quantised, 16), both(Way::stored_integers));
    EXPECT_EQ(ways(any, 47, quantised, 8), both(Way::stored_integers));
    EXPECT_EQ(ways(any, 4, quantised, 8, 63), both(Way::thin));
    EXPECT_EQ(ways(any, 4, halves, 8), both(Way::thin));
  }
  EXPECT_EQ(ways(sse2, 4, quantised, 8), both(Way::thin));
}

bool says(const std::string& text, const char* words) { return text.find(words) != text.npos; }

// What it says of an option is what the option then does to the result.
TEST(Explain, SaysWhetherProductBitsTakeEffect) {
  Random random;
  for (const Index queries : {1, 47, 48}) {
    for (const Index keys : {63, 200}) {
      const Matrix<float> q = random.matrix(queries, 32), x = random.matrix(keys, 32);
      nw::KvCache<std::int8_t> cache({.key_dim = 32, .value_dim = 32});
      cache.append(x, x);
      const auto check = [&](const auto&... source) {
        const nw::Explanation said = nw::explain(q, source..., nw::ProductBits{8});
        const bool is_exact =
            same(nw::attention(q, source..., nw::ProductBits{8}), nw::attention(q, source...));
        EXPECT_EQ(says(said.unused, "ProductBits"), is_exact) << said;
        EXPECT_EQ(says(said.sums, "exact"), is_exact) << said;
        EXPECT_TRUE(keys >= 64 || says(said.unused, "64 keys")) << said;
        EXPECT_EQ(nw::explain(q, source..., std::optional<nw::ProductBits>()).unused, "");
      };
      check(x, x);
      check(cache);
    }
  }
  const Matrix<double> x = wide(random.matrix(100, 32));
  EXPECT_TRUE(says(nw::explain(x, x, x, nw::ProductBits{8}).unused, "double"));
}

TEST(Explain, SaysWhetherAToleranceTakesEffect) {
  const nw::Tolerance tolerance{1e-4};
  const nw::Gaussian kernel{0.3};
  Matrix<float> x = Random().matrix(2000, 2);
  const nw::Explanation fast = nw::explain(x, x, x, kernel, tolerance);
  EXPECT_EQ(fast.route, "fast summation");
  EXPECT_EQ(fast.unused, "");
  EXPECT_TRUE(says(nw::explain(x, x, x, kernel, tolerance, nw::Causal{}).unused, "mask"));
  EXPECT_TRUE(says(nw::explain(x, x, x, tolerance).unused, "kernel of the distance"));
  EXPECT_TRUE(says(nw::explain(x.topRows(9), x, x, kernel, tolerance).unused, "32 queries"));
  x(7, 1) = NAN;
  const nw::Explanation declined = nw::explain(x, x, x, kernel, tolerance);
  EXPECT_TRUE(says(declined.route, "tiles") && says(declined.unused, "finite")) << declined;
}

TEST(Explain, NamesTheRouteAndRefusesAsTheCallWould) {
  const Matrix<float> x = Random().matrix(100, 32);
  const Eigen::MatrixXi lists = Eigen::MatrixXi::Zero(100, 3);
  EXPECT_TRUE(says(nw::explain(x, x, x, nw::Features{nw::EluPlusOne{}}).route, "linear time"));
  const nw::Explanation selected = nw::explain(x, x, x, nw::SelectedKeys{lists});
  EXPECT_TRUE(says(selected.route, "selected") && says(selected.scores, "where they lie"));
  std::ostringstream text;
  text << nw::explain(x, x, x);
  EXPECT_EQ(text.str(),
            "route: all tiles that the masks show\nscores: exact, on packed rows\n"
            "sums: exact, on packed rows\n");
  EXPECT_REFUSED(nw::explain(x, x, x.topRows(5)), "a value for each key");
}

}  // namespace
}  // namespace tests
