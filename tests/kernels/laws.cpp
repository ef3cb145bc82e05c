#include "tests/kernels/laws.hpp"

namespace tests {
namespace {

/// Points lie on a grid of eighths, so that their distances are exact, and rounding cannot move one
/// across the edge of a compact kernel. They shrink with the width, to stay about 1 apart.
template <class T>
Matrix<T> points(Random& random, Index rows, Index heads, Index width) {
  const T unit = T{1} / (width > 16 ? 32 : width > 3 ? 16 : 8);
  return random.matrix<T>(rows, heads * width, -8, 8).array().round() * unit;
}

template <class T>
Draw<T> draw(Random& random) {
  Draw<T> d;
  const bool is_long = random.one_in(5);
  const Index queries =
      is_long ? random.pick({1, 3, 17}) : random.pick({1, 2, 5, 6, 7, 9, 17, 23, 24, 25, 97});
  const Index keys = is_long ? random.pick({511, 513, 2047, 2049})
                             : random.pick({1, 7, 15, 16, 17, 63, 65, 127, 129, 255, 256, 257});
  const Index width = random.pick({1, 2, 3, 8, 15, 16, 17, 40, 64});
  d.batch = is_long ? 1 : random.integer(1, 2);
  d.kv_heads = random.integer(1, 2);
  d.heads = d.kv_heads * random.pick({1, 1, 3});
  d.q = points<T>(random, d.batch * queries, d.heads, width);
  d.k = points<T>(random, d.batch * keys, d.kv_heads, width);
  d.v = random.matrix<T>(d.batch * keys, d.kv_heads * random.pick({1, 2, 5, 9, 16, 31, 48, 65}));
  return d;
}

template <class T>
void add_masks(Random& random, Draw<T>& d) {
  d.causal = random.maybe(nw::Causal{});
  d.window =
      random.maybe(nw::Window{.before = random.integer(0, 300), .after = random.integer(0, 9)});
  d.offset = random.maybe(nw::QueryOffset{random.integer(-5, 40)});
}

/// A total of signed weights can be as near zero as it likes, so those are checked undivided.
template <class T, class Law>
void for_draws(const Subject<T>& kernel, Index count, const Law& law) {
  for (Index seed = 0; seed < count; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed << ", " << sizeof(T) << " bytes");
    Random random(seed);
    Draw<T> d = draw<T>(random);
    if (kernel.partial == nullptr) d.unnormalized.emplace();
    law(random, d);
  }
}

/// Undivided sums grow with the keys, and their rounding errors do too.
template <class T>
testing::AssertionResult near_for(const Draw<T>& d, const Matrix<T>& got, const Matrix<T>& want) {
  const T scale = d.unnormalized ? std::max<T>(1, want.cwiseAbs().maxCoeff()) : 1;
  return near(got / scale, want / scale);
}

template <class T>
void fast_equals_reference(const Subject<T>& kernel) {
  for_draws(kernel, 40, [&](Random& random, Draw<T>& d) {
    add_masks(random, d);
    if (random.one_in(6)) d.unnormalized.emplace();
    EXPECT_TRUE(near_for(d, kernel.smooth(d), kernel.reference(d)));
  });
}

template <class T>
void constants_are_reproduced(const Subject<T>& kernel) {
  if (kernel.partial == nullptr) return;
  Index reproduced = 0;
  for_draws(kernel, 20, [&](Random& random, Draw<T>& d) {
    add_masks(random, d);
    d.v.setConstant(3);
    const Matrix<T> out = kernel.smooth(d);
    const auto has_no_weight = out.array().isNaN();
    EXPECT_TRUE(near(out, has_no_weight.select(out, T{3})));
    reproduced += out.size() - has_no_weight.count();
  });
  EXPECT_GT(reproduced, 0);
}

template <class T>
void key_order_is_irrelevant(const Subject<T>& kernel) {
  for_draws(kernel, 20, [&](Random& random, Draw<T>& d) {
    const Matrix<T> before = kernel.smooth(d);
    const Index keys = d.k.rows() / d.batch;
    for (Index i = 0; i < d.k.rows(); ++i) {
      const Index other = i / keys * keys + random.integer(0, keys - 1);
      d.k.row(i).swap(d.k.row(other));
      d.v.row(i).swap(d.v.row(other));
    }
    EXPECT_TRUE(near_for(d, kernel.smooth(d), before));
  });
}

template <class T>
void split_and_merge_equals_the_whole(const Subject<T>& kernel) {
  for_draws(kernel, 20, [&](Random& random, Draw<T>& d) {
    d.batch = 1;
    const Index cut = random.integer(0, d.k.rows());
    Draw<T> first = d;
    Draw<T> second = d;
    first.k = d.k.topRows(cut);
    first.v = d.v.topRows(cut);
    second.k = d.k.bottomRows(d.k.rows() - cut);
    second.v = d.v.bottomRows(d.k.rows() - cut);
    if (kernel.partial == nullptr) {
      EXPECT_TRUE(near_for<T>(d, kernel.smooth(first) + kernel.smooth(second), kernel.smooth(d)));
      return;
    }
    const nw::Partial<T> whole = kernel.partial(d);
    const nw::Partial<T> merged = nw::merge(kernel.partial(first), kernel.partial(second));
    EXPECT_TRUE(near(merged.out, whole.out));
    EXPECT_TRUE(near(merged.log_weight, whole.log_weight));
    const Matrix<T> out = kernel.smooth(d);
    EXPECT_TRUE(near(whole.out, out.array().isNaN().select(T{0}, out)));
  });
}

template <class T>
void threads_change_no_bit(const Subject<T>& kernel) {
  const std::array pools{nw::Threads(2), nw::Threads(5)};
  for_draws(kernel, 20, [&](Random& random, Draw<T>& d) {
    add_masks(random, d);
    const Matrix<T> serial = kernel.smooth(d);
    for (const nw::Threads& pool : pools) {
      d.threads = pool;
      EXPECT_TRUE(same(kernel.smooth(d), serial));
    }
  });
}

template <class T>
void hidden_keys_have_no_effect(const Subject<T>& kernel) {
  for_draws(kernel, 20, [&](Random& /*random*/, Draw<T>& d) {
    d.batch = 1;
    d.causal.emplace();
    const Matrix<T> clean = kernel.smooth(d);
    // Only the last query sees the last key.
    d.k.bottomRows(1).setConstant(static_cast<T>(nan));
    d.v.bottomRows(1).setConstant(static_cast<T>(nan));
    const Matrix<T> out = kernel.smooth(d);
    EXPECT_TRUE(near(out.topRows(out.rows() - 1), clean.topRows(out.rows() - 1)));
    EXPECT_TRUE(out.bottomRows(1).array().isNaN().all());
  });
}

template <class T>
void check_all(const Subject<T>& kernel) {
  for (const auto law : {fast_equals_reference<T>, constants_are_reproduced<T>,
                         key_order_is_irrelevant<T>, split_and_merge_equals_the_whole<T>,
                         threads_change_no_bit<T>, hidden_keys_have_no_effect<T>})
    law(kernel);
}

}  // namespace

void check_laws(const Subject<float>& single, const Subject<double>& twice) {
  check_all(single);
  check_all(twice);
}

}  // namespace tests
