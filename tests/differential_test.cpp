// Random calls against the reference: shapes, strides, scalars, kernels and options. All data ends
// at a page that cannot be read, so a load past the last row is a crash. NADARAYA_DRAWS sets how
// many calls there are.

#include <nadaraya/core/threads.hpp>
#include <nadaraya/kernels/compact.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/modifiers/formulas.hpp>

#include "tests/support/pages.hpp"
#include "tests/support/testing.hpp"

namespace tests {
namespace {

class GuardedMemory {
 public:
  /// A view with its axes in a random order and with random gaps, which hold NaN. Its numbers are
  /// eighths, so that they and their distances are exact in every type.
  template <class S>
  nw::Heads<S> view(Random& random, const nw::Axes& shape) {
    std::array axes{&nw::Axes::dim, &nw::Axes::tokens, &nw::Axes::heads, &nw::Axes::batch};
    if (random.one_in(2)) std::swap(axes[1], axes[2]);
    if (random.one_in(4)) std::swap(axes[0], axes[static_cast<std::size_t>(random.integer(1, 3))]);
    nw::Axes strides;
    Index span = 1;
    Index first = 0;
    for (const auto axis : axes) {
      const Index stride = span + (random.one_in(6) ? random.integer(1, 3) : 0);
      const Index length = stride * std::max<Index>(0, shape.*axis - 1);
      const bool backwards = random.one_in(12);
      strides.*axis = backwards ? -stride : stride;
      first += backwards ? length : 0;
      span += length;
    }
    S* const data = reinterpret_cast<S*>(start_ + size) - span;
    std::fill_n(data, span, nw::detail::convert<S>(nan));
    nw::Heads<S> all(data + first, shape, strides);
    for (Index i = 0; i < shape.batch * shape.heads * shape.tokens * shape.dim; ++i) {
      const Index row = i / shape.dim;
      all(row / shape.tokens / shape.heads, row / shape.tokens % shape.heads, row % shape.tokens,
          i % shape.dim) = nw::detail::convert<S>(static_cast<double>(random.integer(-8, 8)) / 8);
    }
    return all;
  }

 private:
  static constexpr std::size_t size = 1 << 26;
  static constexpr std::size_t guard = 1 << 16;
  Pages pages_{size + guard};
  std::byte* start_ = pages_.open(0, size);
};

struct RandomCalls {
  std::array<GuardedMemory, 5> memory;
  nw::Threads pool{2};
  nw::Workspace workspace;

  template <class T, class Stored>
  testing::AssertionResult agree(Random& random) {
    const bool is_large = random.one_in(200);
    const Index batch = random.pick({1, 1, 2, 3});
    const Index kv_heads = random.pick({1, 1, 2});
    const Index heads = kv_heads * random.pick({1, 1, 2, 5});
    const Index queries = random.integer(0, is_large ? 40 : random.pick({2, 5, 14}));
    const Index keys = random.integer(0, is_large ? 700 : random.pick({4, 20, 36}));
    const Index width = random.integer(0, random.pick({4, 18, 70}));
    const Index value_width = random.integer(0, random.pick({4, 18, 70}));
    const auto q = memory[0].view<T>(random, {batch, heads, queries, width});
    const auto k = memory[1].view<Stored>(random, {batch, kv_heads, keys, width});
    const auto v = memory[2].view<Stored>(random, {batch, kv_heads, keys, value_width});
    const auto out = memory[3].view<T>(random, {batch, heads, queries, value_width});
    if (random.one_in(8) && !k.empty() && !v.empty())
      (random.one_in(2) ? k : v)(0, 0, random.integer(0, keys - 1), 0) =
          nw::detail::convert<Stored>(nan);

    const auto or_one = [&](Index size) { return random.one_in(2) ? size : 1; };
    const auto up_to = [&](Index most) {
      return Eigen::VectorX<Index>::NullaryExpr(batch, [&] { return random.integer(0, most); })
          .eval();
    };
    const auto rarely = [&](const auto& option) {
      return random.one_in(6) ? std::optional(option) : std::nullopt;
    };
    const Index kernel = random.integer(0, 4);
    const auto kernel_if = [&](Index number, const auto& one) {
      return kernel == number ? std::optional(one) : std::nullopt;
    };
    const double radius = std::exp2(std::ceil(std::log2(static_cast<double>(width) + 1) / 2));
    const auto key_lengths = rarely(nw::KeyLengths(up_to(keys)));
    const auto options =
        std::tuple{kernel_if(0, nw::Gaussian{radius / 2}),
                   kernel_if(1, nw::Epanechnikov{radius}),
                   kernel_if(2, nw::Sigmoid{}),
                   random.maybe(nw::Causal{}),
                   rarely(nw::Window{random.integer(0, 20), random.integer(0, 3)}),
                   rarely(nw::LeaveOneOut{}),
                   key_lengths,
                   rarely(nw::QueryLengths(up_to(queries))),
                   key_lengths || random.one_in(4)
                       ? std::optional(nw::QueryOffset(up_to(keys + 3).array() - 3))
                       : std::nullopt,
                   rarely(nw::Segments{{Index{0}, random.integer(0, queries), queries},
                                       {Index{0}, random.integer(0, keys), keys}}),
                   rarely(Matrix<bool>(random.matrix(or_one(queries), keys).array() > -0.5F)),
                   rarely(nw::Softcap{2}),
                   rarely(nw::Alibi{Eigen::VectorXd::LinSpaced(heads, 0.001, 0.01)}),
                   rarely(nw::Bias(memory[4].view<Stored>(
                       random, {or_one(batch), or_one(heads), or_one(queries), or_one(keys)}))),
                   rarely(nw::Sinks{0.5}),
                   rarely(nw::IfEmpty{7}),
                   rarely(nw::Dropout{0.3, 5}),
                   rarely(pool)};

    return std::apply(
        [&](const auto&... all) {
          nw::attention_into(out, q, k, v, all..., workspace);
          const auto got = Matrix<T>::NullaryExpr(batch * queries, heads * value_width,
                                                  [&](Index row, Index column) {
                                                    return out(row / queries, column / value_width,
                                                               row % queries, column % value_width);
                                                  });
          return near(got, nw::reference::attention(q, k, v, all...));
        },
        options);
  }
};

TEST(Differential, RandomCallsEqualTheReference) {
  const char* const wanted = std::getenv("NADARAYA_DRAWS");
  const Index draws = wanted != nullptr ? std::stol(wanted) : 4000;
  RandomCalls calls;
  for (Index seed = 0; seed < draws; ++seed) {
    Random random(seed);
    const std::array forms{&RandomCalls::agree<float, float>, &RandomCalls::agree<double, double>,
                           &RandomCalls::agree<float, Eigen::half>,
                           &RandomCalls::agree<float, Eigen::bfloat16>};
    ASSERT_TRUE((calls.*forms[static_cast<std::size_t>(seed % 4)])(random)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace tests
