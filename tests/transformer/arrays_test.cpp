// A cache as plain arrays.
#include <filesystem>
#include <fstream>
#include <nadaraya/transformer/cache_arrays.hpp>
#include <nadaraya/transformer/cache_attention.hpp>
#include <nadaraya/transformer/rope.hpp>

#include "tests/support/testing.hpp"

namespace tests {
namespace {

template <class K, class V = K>
void check_round_trip(bool values_in_keys = false) {
  Random random;
  nw::KvCache<K, V> cache({.heads = 2,
                           .key_dim = 40,
                           .value_dim = 24,
                           .page_tokens = 16,
                           .values_in_keys = values_in_keys});
  const auto append = [&](auto& to, const Matrix<float>& rows) {
    values_in_keys ? to.append(rows) : to.append(rows, rows.leftCols(48));
  };
  EXPECT_EQ((nw::from_arrays<K, V>(nw::to_arrays(cache)).size()), 0);
  append(cache, random.matrix(100, 80, 9, 11));
  cache.add_weights(random.matrix(100, 1));
  cache.set_lifespans({3, 4});
  cache.evict(nw::HeavyHitters{10, 30});
  EXPECT_EQ(nw::to_arrays(nw::from_arrays<K, V>(nw::to_arrays(cache))), nw::to_arrays(cache));
  const nw::Rope rope({.head_dim = 40});
  cache.renumber(Eigen::VectorXi::LinSpaced(40, 0, 39), rope);

  auto other = nw::from_arrays<K, V>(nw::to_arrays(cache));
  const Matrix<float> more = random.matrix(50, 80, 9, 11);
  for (auto* each : {&cache, &other}) {
    append(*each, more);
    each->renumber(Eigen::VectorXi::LinSpaced(90, 5, 94), rope);
  }
  EXPECT_EQ(nw::to_arrays(other), nw::to_arrays(cache));
  EXPECT_TRUE(std::ranges::equal(other.held_slots().weights, cache.held_slots().weights));
  EXPECT_TRUE(std::ranges::equal(other.held_slots().lifespans, cache.held_slots().lifespans));
  EXPECT_EQ(positions_of(other), positions_of(cache));
  EXPECT_TRUE(same(other.keys(), cache.keys()));
  EXPECT_TRUE(same(other.values(), cache.values()));
}

TEST(CacheArrays, GoTogetherAgainToTheSameBits) {
  check_round_trip<float>();
  check_round_trip<float>(/*values_in_keys=*/true);
  check_round_trip<Eigen::half>();
  check_round_trip<std::int8_t, nw::Int4>();
}

/// One key of width 2 at position 5, written from the manual's description of version 1. It has to
/// open in every later release.
nw::CacheArrays version_one() {
  nw::CacheArrays arrays{.header = {1, 5, 6, 1, 2, 2, 256, 0, 1, 7, 1, 0, 0, 0, 0, 0, 0},
                         .keys = {32, 0, 0, 0, 0, 0, 0, 0x3f, 3, 0xfe},  // centre 1, scale 0.5
                         .values = {0, 0, 0, 0, 0, 0x40},                // no centre, scale 2
                         .key_centres = std::vector<float>(std::size_t{21} * 32),
                         .value_centres = std::vector<float>(std::size_t{21} * 32),
                         .positions = {5},
                         .weights = {0.25},
                         .lifespans = {9}};
  arrays.keys.resize(40);
  arrays.key_centres[32] = 10;
  arrays.values.resize(22, 0x88);  // each y is 2 (8 - 7.5) = 1,
  arrays.values[7] = 0x8a;         // but y[1] = 5
  return arrays;
}

TEST(CacheArrays, OfVersionOneOpen) {
  const auto cache = nw::from_arrays<std::int8_t, nw::Int4>(version_one());
  EXPECT_TRUE(same(cache.keys(), row({11.5, -1})));
  EXPECT_TRUE(same(cache.values(), row({36, -4})));
  EXPECT_EQ(positions_of(cache), std::vector<Index>{5});
  EXPECT_EQ(cache.next_position(), 7);
  EXPECT_EQ(cache.held_slots().weights[0], 0.25);
  EXPECT_EQ(cache.held_slots().lifespans[0], 9);
  EXPECT_EQ(nw::to_arrays(cache), version_one());
}

/// The next line that is not empty has a name, a size, and the numbers up to the last that is not
/// 0.
template <class X>
void read_line(std::istream& file, std::vector<X>& to) {
  std::string line;
  std::getline(file >> std::ws, line);
  std::istringstream words(line);
  std::size_t size = 0;
  words >> line >> size;
  to.assign(size, X{});
  std::conditional_t<std::integral<X>, std::int64_t, X> number{};
  for (std::size_t i = 0; words >> number; ++i) to.at(i) = static_cast<X>(number);
}

template <class S>
void check_written(std::istream& file) {
  nw::CacheArrays a;
  std::vector<double> keys, values;
  const auto read = [&](auto&... arrays) { (read_line(file, arrays), ...); };
  read(a.header, a.keys, a.values, a.key_centres, a.value_centres, a.positions, a.weights,
       a.lifespans, keys, values);
  const auto cache = nw::from_arrays<S>(a);
  const Matrix<double> k = Matrix<double>::Map(keys.data(), 6, 3),
                       v = Matrix<double>::Map(values.data(), 6, 2);
  EXPECT_TRUE(near(cache.keys(), k, 1e-6));
  EXPECT_TRUE(near(cache.values(), v, 1e-6));
  const Matrix<double> q = row({1, 0, -1});
  EXPECT_TRUE(near(nw::attention(q.cast<typename nw::KvCache<S>::Scalar>(), cache),
                   nw::reference::attention(q, k, v), 1e-5));
  EXPECT_EQ(nw::to_arrays(cache), a);
}

// The file has what 0.2.0 wrote for each storage, and the keys and values that it read back.
TEST(CacheArrays, ThatAnEarlierReleaseWroteOpen) {
  std::ifstream file(std::filesystem::path(__FILE__).replace_filename("arrays_of_version_1.txt"));
  check_written<float>(file);
  check_written<double>(file);
  check_written<Eigen::half>(file);
  check_written<Eigen::bfloat16>(file);
  check_written<std::int8_t>(file);
  check_written<nw::Int4>(file);
}

TEST(CacheArrays, ThatDoNotFitTogetherAreRefused) {
  const auto open = [](void (*change)(nw::CacheArrays&)) {
    nw::CacheArrays arrays = version_one();
    change(arrays);
    return nw::from_arrays<std::int8_t, nw::Int4>(arrays);
  };
  EXPECT_REFUSED(nw::from_arrays(version_one()), "the formats 5 and 6");
  EXPECT_REFUSED(open([](auto& a) { a = {}; }), "header is empty");
  EXPECT_REFUSED(open([](auto& a) { a.header[0] = 3; }), "the version 3");
  EXPECT_REFUSED(open([](auto& a) { a.header.pop_back(); }), "17 entries");
  EXPECT_REFUSED(open([](auto& a) { a.header[3] = -1; }), "entry 3");
  EXPECT_REFUSED(open([](auto& a) { a.header[3] = Index{1} << 30; }), "bytes, but have 40");
  EXPECT_REFUSED(open([](auto& a) { a.header[10] = 0; }), "contradicts");
  EXPECT_REFUSED(open([](auto& a) { a.values.pop_back(); }), "values must have 22 bytes");
  EXPECT_REFUSED(open([](auto& a) { a.key_centres.clear(); }), "672 numbers");
  EXPECT_REFUSED(open([](auto& a) { a.key_centres[0] = NAN; }), "a centre of the keys");
  EXPECT_REFUSED(open([](auto& a) { a.keys[0] = 64; }), "names a centre");
  EXPECT_REFUSED(open([](auto& a) { a.keys[3] = 0xff; }), "names a centre");
  EXPECT_REFUSED(open([](auto& a) { a.weights.clear(); }), "0 weights");
  EXPECT_REFUSED(open([](auto& a) { a.positions[0] = 7; }), "is at 7");
  EXPECT_REFUSED(open([](auto& a) { a.lifespans[0] = -1; }), "the lifespan -1");
}

/// Flips each bit of the header in turn, in both versions.
template <class S>
void check_flipped_bits(Index keys, bool is_renumbered) {
  const Matrix<float> x = Random().matrix(3, 8);
  nw::KvCache<S> cache({.heads = 2, .key_dim = 4, .value_dim = 4});
  cache.append(x.topRows(keys), x.topRows(keys));
  if (is_renumbered) cache.renumber({1, 2, 3}, nw::Rope({.head_dim = 4}));
  const nw::CacheArrays sound = nw::to_arrays(cache);
  Index refused = 0;
  for (std::size_t bit = 0; bit < 64 * sound.header.size(); ++bit) {
    nw::CacheArrays arrays = sound;
    arrays.header[bit / 64] ^= static_cast<std::int64_t>(std::uint64_t{1} << bit % 64);
    try {
      auto opened = nw::from_arrays<S>(arrays);
      EXPECT_EQ(nw::to_arrays(opened).keys, sound.keys) << bit;
      opened.append(x, x);
      EXPECT_LT(opened.bytes(), 100'000) << bit;
      EXPECT_TRUE(nw::attention(x, opened, nw::Causal{}).allFinite()) << bit;
    } catch (const std::invalid_argument&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 4 * 64);
}

TEST(CacheArrays, WithAFlippedBitAreRefusedOrTakeLittleMemory) {
  check_flipped_bits<float>(0, false);
  check_flipped_bits<float>(3, false);
  check_flipped_bits<std::int8_t>(0, false);
  check_flipped_bits<std::int8_t>(3, true);
}

}  // namespace
}  // namespace tests
