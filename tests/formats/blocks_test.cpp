// Every format of blocks, ggml's and a user's own, on every way to multiply.
#include <nadaraya/core/threads.hpp>
#include <nadaraya/formats/ggml.hpp>
#include <nadaraya/product_bits.hpp>
#include <nadaraya/transformer/paged_keys.hpp>

#include "tests/support/hex.hpp"
#include "tests/support/pages.hpp"
#include "tests/support/testing.hpp"

namespace tests {

/// Two parts of integers of 2 bits, which have to be computed.
struct TwoBits {
  float scale;
  float offsets[2];
  std::uint8_t fours[16];
};

/// A zero and a table for each block, as in AWQ.
struct OwnZero {
  float scale;
  float offset;
  std::uint8_t kind;
  std::array<std::uint8_t, 16> pairs;
};

/// The logs of five numbers, which can only be decoded.
struct Logs {
  float scale;
  std::int8_t eighths[5];
};

}  // namespace tests

template <>
struct nadaraya::BlockFormat<tests::TwoBits> {
  static constexpr Index columns = 64;

  static float scale(const tests::TwoBits& block, Index part) {
    return block.scale * static_cast<float>(1 + part);
  }
  static float offset(const tests::TwoBits& block, Index part) { return block.offsets[part]; }
  static std::array<std::int8_t, 32> integers(const tests::TwoBits& block, Index part) {
    std::array<std::int8_t, 32> all{};
    for (Index i = 0; i < 32; ++i)
      all.begin()[i] = static_cast<std::int8_t>(block.fours[8 * part + i / 4] >> (i % 4 * 2) & 3);
    return all;
  }
};

template <>
struct nadaraya::BlockFormat<tests::OwnZero> {
  static float scale(const auto& block) { return block.scale; }
  static float offset(const auto& block) { return block.offset; }
  static Nibbles integers(const auto& block) {
    return {block.pairs.data(), block.kind < 64 ? 1 : block.kind % 16, nullptr,
            block.kind < 64 ? GgmlIq4Nl::levels.data() : nullptr};
  }
};

template <>
struct nadaraya::BlockFormat<tests::Logs> {
  static constexpr Index columns = 5;

  static void decode(const tests::Logs& block, float* to) {
    for (const std::int8_t x : block.eighths)
      *to++ = block.scale * std::exp2(static_cast<float>(x) / 128);
  }
};

namespace tests {
namespace {

static_assert(nw::IntegerBlock<TwoBits> && nw::DecodedBlock<Logs> && !nw::IntegerBlock<float>);

/// Number i of a block, by the formula of its format.
template <class S>
float number_in(const S& block, Index i) {
  const auto scale = static_cast<float>(block.scale);
  if constexpr (std::same_as<S, Logs>) {
    return scale * std::exp2(static_cast<float>(block.eighths[i]) / 128);
  } else if constexpr (std::same_as<S, TwoBits>) {
    const Index n = (1 + i / 32) * (block.fours[i / 4] >> (i % 4 * 2) & 3);
    return scale * static_cast<float>(n) + block.offsets[i / 32];
  } else if constexpr (std::same_as<S, nw::GgmlQ8>) {
    return scale * static_cast<float>(block.integers.begin()[i]);
  } else {
    int n = block.pairs.begin()[i % 16] >> (i / 16 * 4) & 15;
    if constexpr (requires { block.fifth_bits; })
      n += (block.fifth_bits.begin()[i / 8] >> i % 8 & 1) * 16;
    if constexpr (std::same_as<S, OwnZero>)
      n = block.kind < 64 ? nw::GgmlIq4Nl::levels.begin()[n] - 1 : n - block.kind % 16;
    if constexpr (requires { block.offset; }) {
      return scale * static_cast<float>(n) + static_cast<float>(block.offset);
    } else if constexpr (requires { S::levels; }) {
      return scale * static_cast<float>(S::levels.begin()[n]);
    } else {
      return scale * static_cast<float>(n - (std::same_as<S, nw::GgmlQ5> ? 16 : 8));
    }
  }
}

/// Random token-major blocks of two heads, which end at a page that faults.
template <class S>
struct Blocks {
  static constexpr Index columns = nw::detail::Format<S>::element_columns;
  static constexpr std::size_t room = std::size_t{1} << 20;

  Index tokens;
  Index dim;
  Pages memory{2 * room};
  S* data = reinterpret_cast<S*>(memory.open(0, room) + room) - tokens * 2 * dim;

  Blocks(Random& random, Index count, Index blocks) : tokens(count), dim(blocks) {
    for (S* block = data; block < data + tokens * 2 * dim; ++block) {
      for (std::size_t i = 0; i < sizeof(S); ++i)
        reinterpret_cast<std::uint8_t*>(block)[i] = static_cast<std::uint8_t>(random.bits()());
      using Scale = decltype(S::scale);
      block->scale = Scale(1);
      if constexpr (requires { block->offset; }) block->offset = Scale(0);
      if constexpr (std::same_as<S, TwoBits>) block->offsets[0] = block->offsets[1] = 0;
      float largest = 1;
      for (Index i = 0; i < columns; ++i)
        largest = std::max(largest, std::abs(number_in(*block, i)));
      const auto size = static_cast<float>(random.uniform(-2, 2));
      block->scale = Scale(size / largest);
      if constexpr (requires { block->offset; }) block->offset = Scale(-size / 2);
      if constexpr (std::same_as<S, TwoBits>)
        block->offsets[0] = -size / 4, block->offsets[1] = -size / 2;
    }
  }

  [[nodiscard]] nw::Heads<const S> view() const {
    return {data, {1, 2, tokens, dim}, {0, dim, 2 * dim, 1}};
  }

  /// Pages of one token.
  [[nodiscard]] nw::Heads<const S> pool() const {
    return {data, {tokens, 2, 1, dim}, {2 * dim, dim, 0, 1}};
  }

  [[nodiscard]] Matrix<float> numbers() const {
    Matrix<float> all(tokens, 2 * dim * columns);
    for (Index i = 0; i < all.size(); ++i)
      all.data()[i] = number_in(data[i / columns], i % columns);
    return all;
  }
};

template <class S>
class BlockFormats : public testing::Test {};
using AllBlocks = testing::Types<nw::GgmlQ8, nw::GgmlQ4, nw::GgmlQ4Offset, nw::GgmlQ5,
                                 nw::GgmlQ5Offset, nw::GgmlIq4Nl, OwnZero, TwoBits, Logs>;
TYPED_TEST_SUITE(BlockFormats, AllBlocks, );

TYPED_TEST(BlockFormats, GiveTheResultOfTheirNumbersOnEveryWay) {
  using MaybeBits = std::optional<nw::ProductBits>;
  const nw::detail::Factor integers{64, nw::detail::Access::by_rows, nw::IntegerBlock<TypeParam>};
  const bool rounds = is_rounded(
      nw::detail::choose_products({4, 256, integers, integers, 16}, nw::detail::active_processor())
          .values);
  for (Index seed = 0; seed < 16; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Index keys = seed < 2 ? 2100 : random.pick({64, 65, 131, 290, 600});
    const Index group = 1 + seed % 4, queries = seed < 8 ? 1 : random.pick({2, 5, 11, 50});
    const Blocks<TypeParam> k(random, keys, random.pick({1, 2, 3, 5}));
    const Blocks<TypeParam> v(random, keys, random.pick({1, 2, 4, 5}));
    const Matrix<float> q = random.matrix(queries, 2 * group * k.dim * k.columns, -3, 3);
    const auto own = nw::heads(q, 2 * group);
    const auto window = random.maybe(nw::Window{100, 0});
    const Matrix<float> wanted = nw::reference::attention(
        own, nw::heads(k.numbers(), 2), nw::heads(v.numbers(), 2), nw::Causal{}, window);
    const Eigen::RowVectorXi table =
        Eigen::RowVectorXi::LinSpaced(keys, 0, static_cast<int>(keys - 1));
    const nw::PagedKeys paged(k.pool(), v.pool(), table, keys, queries);
    nw::Threads threads{2};

    const Matrix<float> exact =
        nw::attention(own, k.view(), v.view(), nw::Causal{}, window, MaybeBits(), threads);
    EXPECT_TRUE(near(exact, wanted));
    EXPECT_TRUE(same(nw::attention(q, paged, nw::Causal{}, window, MaybeBits()), exact));

    const Matrix<float> rounded =
        nw::attention(own, k.view(), v.view(), nw::Causal{}, window, MaybeBits(16), threads);
    EXPECT_LT((rounded - wanted).norm(), 4e-4 * wanted.norm());
    EXPECT_TRUE(same(nw::attention(q, paged, nw::Causal{}, window, MaybeBits(16)), rounded));
    EXPECT_TRUE(queries > 1 || rounds != bool(same(rounded, exact)));
  }
}

TYPED_TEST(BlockFormats, AHiddenKeyChangesNoBitAndAVisibleNanShows) {
  for (Index seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Index queries = random.pick({2, 7, 20, 60}), keys = random.pick({70, 200, 256, 330});
    const Blocks<TypeParam> k(random, keys, 2), v(random, keys, 2);
    const Matrix<float> q = random.matrix(queries, 2 * k.dim * k.columns);
    const auto bits = seed % 3 == 0 ? std::nullopt : std::optional(nw::ProductBits{seed % 3 * 8});
    const auto attend = [&] {
      nw::Threads threads{1};
      return nw::attention(nw::heads(q, 2), k.view(), v.view(), nw::Causal{},
                           std::optional<nw::Window>(), bits, threads);
    };
    const Matrix<float> clean = attend();
    for (const Blocks<TypeParam>* part : {&v, &k}) {
      for (const float junk : {3e4F, INFINITY, NAN}) {
        part->data[keys * 4 - 1].scale = decltype(TypeParam::scale)(junk);
        const Matrix<float> spoiled = attend();
        EXPECT_TRUE(same(spoiled.topRows(queries - 1), clean.topRows(queries - 1)));
        EXPECT_TRUE(same(spoiled.leftCols(clean.cols() / 2), clean.leftCols(clean.cols() / 2)));
        EXPECT_TRUE(!std::isnan(junk) || std::isnan(spoiled(queries - 1, clean.cols() - 1)));
      }
    }
  }
}

// Negative scales, a dominant key and a huge channel of the query are what rounding is weakest at.
TEST(BlockProducts, KeepTheirErrorUnderASinkAndALargeChannel) {
  for (Index step = 0; step < 60; ++step) {
    Random random(step);
    Blocks<nw::GgmlQ8> k(random, 128, 1), v(random, 128, 1);
    for (Index i = 0; i < 256; ++i) {
      const bool leads = i < 2;
      const float sign = step % 2 == 0 && random.one_in(2) ? -1 : 1;
      k.data[i].scale = Eigen::half(1.0F / 64);
      k.data[i].integers[0] = 0;
      k.data[i].integers[1] = static_cast<std::int8_t>(leads ? 2 * step : 0);
      v.data[i].scale = Eigen::half(sign / 64);
      v.data[i].integers[0] = static_cast<std::int8_t>(leads ? -64 * sign : 64 * sign);
      v.data[i].integers[1] = static_cast<std::int8_t>(64 * sign);
    }
    Matrix<float> q = random.matrix(1, 64, -0.1, 0.1);
    q(0, 1) = q(0, 33) = 8 * std::sqrt(32.0F);
    q(0, 32) = step % 3 == 0 ? 1e6F : 0;
    const auto attend = [&](std::optional<nw::ProductBits> bits) {
      nw::Threads threads{1};
      return nw::attention(nw::heads(q, 2), k.view(), v.view(), nw::Causal{},
                           std::optional<nw::Window>(), bits, threads);
    };
    const Matrix<float> rounded = attend(nw::ProductBits{16});
    EXPECT_LT((rounded - attend({})).cwiseAbs().maxCoeff(), 0.0025 * 2) << step;  // |v| is up to 2
    EXPECT_NEAR(rounded(0, 1), 1, 1e-5) << step;
  }
}

// ggml made these blocks and read them back; see bench/checks/model_values.py.
TEST(BlockProducts, ReadTheNumbersThatGgmlReads) {
  const auto expect = []<class S>(const std::vector<S>& blocks,
                                  const Matrix<double>& every_seventh) {
    const nw::Heads<const S> both(blocks.data(), {1, 1, 1, 2});
    const Matrix<float> got = nw::attention(Matrix<float>::Zero(1, 64), both, both);
    for (Index i = 0; i < 10; ++i) EXPECT_NEAR(got(7 * i) / every_seventh(i), 1, 1e-6) << i;
  };
  expect(blocks_from<nw::GgmlQ4Offset>(
             "5236cabf3c8fdefae5a15013083c8fdefae5a1406119faa4914003083d8fdef9e4914003083d8fde"),
         row({2.792969, -0.762207, -1.552246, 2.00293, 3.978027, 0.001571655, -0.0194397,
              -0.008934021, 0.01733017, 0.01470375}));
  expect(blocks_from<nw::GgmlQ5>("f5b3f0e0c18334c04208208618748c34b042082097181c95070f1e3cce7ff9ff9"
                                 "5e0430c37ce7ff9ff95e043"),
         row({2.983887, -0.9946289, -1.740601, 1.989258, 3.978516, 0.001247406, -0.01871109,
              -0.008731842, 0.01621628, 0.01496887}));
  expect(blocks_from<nw::GgmlQ5Offset>("1e32cabf0f1f3e7c6a0fadf5da429016006a0fadf4da42903415faa4f8f"
                                       "0e1c3319016006a1fbcf4c9318016017a1fbc"),
         row({3.022949, -0.800293, -1.564941, 1.875977, 3.97876, 0.0008850098, -0.0194397,
              -0.00800705, 0.01612854, 0.01485825}));
  expect(blocks_from<nw::GgmlIq4Nl>(
             "05a8a1501103183c8dcad5a1501103183c8d56895fcffdf7d27021051c5fcffdf7d27021"),
         row({3.265869, -0.7850647, -1.664337, 2.041168, 3.988129, 0.001628399, -0.01840091,
              -0.008630514, 0.01693535, 0.01351571}));
}

}  // namespace
}  // namespace tests
