// Bad input names its cause, and leaves the output as it was.
#include <nadaraya/core/threads.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/masks/block_mask.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/modifiers/formulas.hpp>

#include "tests/support/testing.hpp"

namespace tests {
namespace {

class Errors : public testing::Test {
 protected:
  const Matrix<float> q = Matrix<float>::Ones(3, 4);
  const Matrix<float> k = Matrix<float>::Ones(5, 4);
  Matrix<float> out = Matrix<float>::Constant(3, 4, 7);

  template <class... Options>
  void attend(Options&&... options) {
    nw::attention_into(out, q, k, k, options...);
  }

  void TearDown() override { EXPECT_TRUE(same(out, Matrix<float>::Constant(3, 4, 7))); }
};

TEST_F(Errors, Shapes) {
  EXPECT_REFUSED(
      nw::attention_into(out, q, k.leftCols(3), k),
      "nadaraya::attention_into: queries and keys must have the same width, but have 4 and 3");
  EXPECT_REFUSED(nw::attention_into(out, q, k, q), "5 keys and 3 values");
  EXPECT_REFUSED(nw::attention_into(out, k, k, k), "must be 5 x 4, but is 3 x 4");
  EXPECT_REFUSED(nw::attention_into(out, nw::heads(q.leftCols(3), 3), nw::heads(k.leftCols(2), 2),
                                    nw::heads(k, 2)),
                 "there are 3 and 2");
  EXPECT_REFUSED(nw::attention_into(out, nw::heads(q, 1, 3), k, k), "batch size");
  EXPECT_REFUSED(
      nw::attention_into(nw::Heads<float>(out.data(), {1, 1, 3, 4}, {0, 0, 0, 1}), q, k, k),
      "overlaps itself");
  EXPECT_REFUSED(nw::reference::attention(q, k, q), "reference::attention");
}

TEST_F(Errors, Views) {
  EXPECT_REFUSED(nw::heads(q, 3), "3 heads and 4 columns");
  EXPECT_REFUSED(nw::heads(q, 0), "0 heads");
  EXPECT_REFUSED(nw::heads(q, 2, 2), "divide the rows");
  EXPECT_REFUSED(nw::Heads<const float>(q.data(), {1, 1, -3, 4}), "negative");
  EXPECT_REFUSED(nw::Heads<const float>(nullptr, {1, 1, 3, 4}), "null");
  EXPECT_REFUSED(nw::Heads<const float>(q.data(), {1 << 30, 1 << 30, 1 << 30, 4}), "overflow");
  EXPECT_REFUSED(nw::Heads<const float>(q.data(), {0, 1 << 30, 1 << 30, 1 << 30}), "overflow");
  EXPECT_REFUSED(nw::Heads<const float>(q.data(), {1, 1, 9, 4}, {0, 0, Index{1} << 61, 1}),
                 "overflows on an axis of 9");
}

TEST_F(Errors, Kernels) {
  for (const double h : {0.0, -1.0, inf, nan})
    EXPECT_REFUSED(attend(nw::Gaussian{h}), "positive and finite");
  EXPECT_REFUSED(attend(nw::Gaussian{{1, 2}}), "each of the 4 columns, but has 2");
  EXPECT_REFUSED(attend(nw::Gaussian{nw::per_query({1, 2})}), "each of the 3 queries");
  EXPECT_REFUSED(attend(nw::ScaledDot{nan}), "scale must be finite");
  EXPECT_REFUSED(nw::smooth_into(out, q, k, k, std::optional<nw::Gaussian>()), "needs a kernel");
}

TEST_F(Errors, Masks) {
  EXPECT_REFUSED(attend(nw::Window{.before = -1}), "must not be negative");
  EXPECT_REFUSED(attend(nw::KeyLengths{6}), "from 0 to 5");
  EXPECT_REFUSED(attend(nw::KeyLengths{1, 2}), "each of the 1 batch items");
  EXPECT_REFUSED(attend(nw::KeyLengths{2}, nw::Causal{}), "add QueryLengths or QueryOffset");
  EXPECT_REFUSED(attend(nw::Segments{{0, 2}, {0, 5}}), "must run from 0 to 3");
  EXPECT_REFUSED(attend(nw::Segments{{0, 2, 1, 3}, {0, 1, 2, 5}}), "must not fall");
  EXPECT_REFUSED(attend(nw::Segments{{0, 1, 3}, {0, 5}}), "as many boundaries");
  EXPECT_REFUSED(attend(Matrix<bool>::Ones(5, 3)), "but is 5 x 3");
  EXPECT_REFUSED(attend(nw::BlockMask(nw::Causal{}, 4, 5)), "is for 4 queries");
  EXPECT_REFUSED(attend(nw::BlockMask(nw::Causal{}, 3, 5), nw::QueryOffset{0}),
                 "query positions 2 to 4");
}

TEST_F(Errors, ModifiersAndOutputOptions) {
  EXPECT_REFUSED(attend(nw::Softcap{0}), "Softcap must be positive");
  EXPECT_REFUSED(attend(nw::Alibi{{1, 2}}), "each of the 1 heads");
  EXPECT_REFUSED(attend(nw::Bias{q}), "but is 3 x 4");
  EXPECT_REFUSED(attend(nw::RelativeBias(Matrix<float>::Ones(8, 2))), "each of the 1 heads");
  EXPECT_REFUSED(nw::RelativeBias(Matrix<float>::Ones(2, 1)), "2 buckets");
  EXPECT_REFUSED(attend(nw::Sinks{nan}), "finite or -inf");
  EXPECT_REFUSED(attend(nw::QueryOffset{1, 2}), "but has 2");
  EXPECT_REFUSED(attend(nw::QueryOffset{1}, nw::QueryOffset{2}), "at most one QueryOffset");
  EXPECT_REFUSED(attend(nw::KeyTotals{out}), "needs 5 rows");
  EXPECT_REFUSED(nw::attention_into(out, q, q, q, nw::KeyTotals{out.col(1)}),
                 "KeyTotals overlaps the output");
  EXPECT_REFUSED(nw::Threads{0}, "from 1");
}

TEST_F(Errors, Partials) {
  nw::Partial<float> part = nw::partial(q, k, k, nw::ScaledDot{});
  EXPECT_REFUSED(nw::merge(part, nw::partial(k, k, k, nw::ScaledDot{})), "one shape");
  EXPECT_REFUSED(nw::partial_into(part, k, k, q, nw::ScaledDot{}), "a value for each key");
  EXPECT_TRUE(near(part.out, q));
}

}  // namespace
}  // namespace tests
