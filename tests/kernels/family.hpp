// The built-in kernels, as the suites of laws and of gradients take them.
#pragma once

#include <nadaraya/kernels/alignment.hpp>
#include <nadaraya/kernels/combined.hpp>
#include <nadaraya/kernels/compact.hpp>
#include <nadaraya/kernels/mapped.hpp>

#include "tests/kernels/laws.hpp"

namespace tests::law {

inline Matrix<double> small_weights(Index rows, Index columns) {
  return Random(rows).matrix<double>(rows, columns, -0.5, 0.5);
}

NADARAYA_LAW_KERNEL(Laplacian, nw::Laplacian{0.5});
NADARAYA_LAW_KERNEL(Matern32, nw::Matern32{0.5});
NADARAYA_LAW_KERNEL(Matern52, nw::Matern52{0.5});
NADARAYA_LAW_KERNEL(RationalQuadratic, nw::RationalQuadratic{0.5, 1.5});
NADARAYA_LAW_KERNEL(Uniform, nw::Uniform{1});
NADARAYA_LAW_KERNEL(Triangular, nw::Triangular{2});
NADARAYA_LAW_KERNEL(Biweight, nw::Biweight{2});
NADARAYA_LAW_KERNEL(Tricube, nw::Tricube{2});
NADARAYA_LAW_KERNEL(Cosine, nw::Cosine{2});
NADARAYA_LAW_KERNEL(Periodic, nw::Periodic{1.3, 2});
NADARAYA_LAW_KERNEL(CosineSimilarity, nw::CosineSimilarity{3});
NADARAYA_LAW_KERNEL(Polynomial, nw::Polynomial{3, 0.1});
NADARAYA_LAW_KERNEL(Sigmoid, nw::Sigmoid{-2});
NADARAYA_LAW_KERNEL(Relu, nw::Relu{0.1, 0.5});
NADARAYA_LAW_KERNEL(LuongDot, nw::LuongDot{});
NADARAYA_LAW_KERNEL(LuongGeneral, nw::LuongGeneral(small_weights(width, width)));
NADARAYA_LAW_KERNEL(LuongConcat, nw::LuongConcat(small_weights(3, 2 * width), {1, -2, 3}));
NADARAYA_LAW_KERNEL(Bahdanau,
                    nw::Bahdanau(small_weights(2, width), -small_weights(2, width), {1, 2}));
NADARAYA_LAW_KERNEL(Sum, nw::Gaussian{0.5} + 0.5 * nw::Epanechnikov{2});
NADARAYA_LAW_KERNEL(Product, nw::ScaledDot{} * nw::Periodic{1.3, 2});
NADARAYA_LAW_KERNEL(SignedSum, nw::Polynomial{} + nw::Gaussian{0.5});

}  // namespace tests::law
