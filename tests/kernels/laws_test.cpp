#include "tests/kernels/laws.hpp"

#include <nadaraya/kernels/compact.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/kernels/lambda.hpp>

namespace tests {
namespace law {

struct UserCauchy {
  using Geometry = nw::SquaredDistance;
  double h;
  [[nodiscard]] auto weight(auto d2) const { return 1 / (1 + d2 / (h * h)); }
};

struct UserManhattan {
  using Geometry = nw::Additive;
  static auto term(auto q, auto k, Index /*column*/) { return nw::abs(q - k); }
  static auto log_weight(auto distance) { return -distance; }
};

NADARAYA_LAW_KERNEL(ScaledDot, nw::ScaledDot{});
NADARAYA_LAW_KERNEL(Gaussian, nw::Gaussian{0.5});
NADARAYA_LAW_KERNEL(Epanechnikov, nw::Epanechnikov{1.0});
NADARAYA_LAW_KERNEL(PerColumn, nw::Gaussian{Eigen::VectorXd::LinSpaced(width, 0.4, 2)});
NADARAYA_LAW_KERNEL(Struct, UserCauchy{0.7});
NADARAYA_LAW_KERNEL(Additive, UserManhattan{});
NADARAYA_LAW_KERNEL(Radial, nw::radial([](auto d2) { return nw::max(0, 2 - d2); }));
NADARAYA_LAW_KERNEL(LogRadial,
                    nw::log_radial([](auto d2, auto p) { return -p[0] * nw::log(1 + d2 / p[1]); },
                                   std::array{1.5, 2.0}));
NADARAYA_LAW_KERNEL(DotProduct, nw::dot_product([](auto s) { return 1 + s * s; }));
NADARAYA_LAW_KERNEL(LogDotProduct, nw::log_dot_product([](auto s) { return 3 * nw::tanh(s); }));
NADARAYA_LAW_KERNEL(Signed, nw::signed_weights(nw::dot_product([](auto s) { return s * s * s; })));
NADARAYA_LAW_KERNEL(Pairwise, nw::pairwise([](const auto& q, const auto& k) {
                      return 1 / (1 + (q - k).cwiseAbs().sum());
                    }));

using Kernels = testing::Types<ScaledDot, Gaussian, Epanechnikov, PerColumn, Struct, Additive,
                               Radial, LogRadial, DotProduct, LogDotProduct, Signed, Pairwise>;

}  // namespace law

INSTANTIATE_TYPED_TEST_SUITE_P(Interface, KernelLaws, law::Kernels, KernelNames);

}  // namespace tests
