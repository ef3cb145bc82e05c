#include <nadaraya/backward.hpp>
#include <nadaraya/core/gradients.hpp>
#include <nadaraya/linear/approximations.hpp>

#include "tests/detail/backward/differences.hpp"
#include "tests/kernels/family.hpp"

namespace tests {
namespace law {

NADARAYA_LAW_KERNEL(Softmax, nw::ScaledDot{});
NADARAYA_LAW_KERNEL(Parabola, nw::Epanechnikov{2});
NADARAYA_LAW_KERNEL(EluMap, nw::Features{nw::EluPlusOne{}});
NADARAYA_LAW_KERNEL(Taylor, nw::Features{nw::TaylorFeatures{}});
NADARAYA_LAW_KERNEL(Performer, nw::Features{nw::PositiveRandomFeatures({width, 9})});
NADARAYA_LAW_KERNEL(Fourier, nw::Features{nw::RandomFourierFeatures({width, 10})});
NADARAYA_LAW_KERNEL(Nystrom,
                    nw::Features{nw::NystromFeatures(small_weights(4, width), nw::Gaussian{})});

}  // namespace law

namespace {

using Draw64 = Draw<double>;

void check_gradients(Matrix<double> (*forward)(const Draw64&),
                     nw::Gradients<double> (*back)(const Draw64&, const Matrix<double>&),
                     bool is_signed) {
  for (const bool divides : {false, !is_signed}) {
    Random random;
    Draw64 d{2,
             2,
             1,
             random.matrix<double>(2 * 27, 2 * 3),
             random.matrix<double>(2 * 140, 3),
             random.matrix<double>(2 * 140, 5),
             nw::Causal{},
             nw::Window{.before = 120},
             {},
             {},
             {}};
    if (!divides) d.unnormalized.emplace();
    const Matrix<double> g = random.matrix<double>(2 * 27, 2 * 5);
    const auto loss = [&] { return forward(d).cwiseProduct(g).sum(); };
    const auto gradients = back(d, g);
    EXPECT_TRUE(is_gradient(gradients.queries, d.q, loss));
    EXPECT_TRUE(is_gradient(gradients.keys, d.k, loss));
    EXPECT_TRUE(is_gradient(gradients.values, d.v, loss));

    // A query that equals a key, rows with no key, and a hidden key that is NaN.
    d.offset = nw::QueryOffset{-3};
    d.k.row(0) = d.q.row(5).head(3);
    d.k.row(30).setConstant(nan);
    d.v.row(24).setConstant(nan);
    const auto edges = back(d, g);
    EXPECT_TRUE(edges.queries.allFinite() && edges.keys.allFinite() && edges.values.allFinite());
    EXPECT_TRUE(edges.queries.topRows(3).isZero(0) && edges.keys.row(30).isZero(0));
  }
}

template <class Maker>
class KernelGradients : public testing::Test {};

using Differentiable =
    testing::Types<law::Softmax, law::Parabola, law::Laplacian, law::Matern32, law::Matern52,
                   law::RationalQuadratic, law::Triangular, law::Biweight, law::Tricube,
                   law::Cosine, law::Periodic, law::CosineSimilarity, law::Polynomial, law::Sigmoid,
                   law::Relu, law::LuongDot, law::LuongGeneral, law::LuongConcat, law::Bahdanau,
                   law::Sum, law::Product, law::SignedSum, law::EluMap, law::Taylor, law::Performer,
                   law::Fourier, law::Nystrom>;
TYPED_TEST_SUITE(KernelGradients, Differentiable, KernelNames);

TYPED_TEST(KernelGradients, AgreeWithDifferencesAndStayFinite) {
  check_gradients(
      [](const Draw64& d) {
        return d.apply([&](const auto&... all) {
          return nw::smooth(all..., TypeParam::make(d.width()), d.unnormalized);
        });
      },
      [](const Draw64& d, const Matrix<double>& g) {
        return d.apply([&](const auto&... all) {
          return nw::backward(g, all..., TypeParam::make(d.width()), d.unnormalized);
        });
      },
      nw::detail::is_signed_kernel<decltype(TypeParam::make(1))>);
}

}  // namespace
}  // namespace tests
