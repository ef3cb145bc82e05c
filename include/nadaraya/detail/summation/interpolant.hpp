// A box of keys as a few nodes. The weight alone is replaced by its polynomial through the nodes:
//
//   sum_j w(q, x_j) m(x_j) c_j  ~  sum_n w(q, node_n) (sum_j L_n(x_j) m(x_j) c_j)
//
// where L_n is the Lagrange polynomial of node n, and m a monomial about the centre of the box. So
// the sums are the exact moments of slightly changed weights, and a solve does not magnify their
// error. The nodes span the keys themselves, and an axis on which these are tied has one.
#pragma once

#include "nadaraya/detail/summation/boxes.hpp"

namespace nadaraya::detail {

/// The extrema of a Chebyshev polynomial, from 1 to -1, on one axis of a box.
template <class T>
struct Nodes {
  static constexpr Index most = 14;

  Index count = 1;
  T centre = 0;
  T radius = 0;
  T places[most] = {};
  T signs[most] = {1};  // the barycentric weights, which also give the last Chebyshev coefficient

  Nodes() = default;

  /// As many as a Taylor series on this interval needs for the tolerance, up to the limit.
  Nodes(T low, T high, T unit, T tolerance, Index limit)
      : centre(low + (high - low) / 2), radius(std::max(centre - low, high - centre)) {
    if (radius == 0) return;
    count = 3;
    for (T term = 8 * radius / unit; term > tolerance && count < limit; ++count)
      term *= 8 * radius / unit / static_cast<T>(count - 1);
    const auto last = static_cast<T>(count - 1);
    for (Index n = 0; n < count; ++n) {
      places[n] = std::cos(std::numbers::pi * static_cast<T>(n) / last);
      signs[n] = (n % 2 == 0 ? 1 : -1) * (n == 0 || n == count - 1 ? 1 : 2) / last;
    }
  }

  /// L_n(x) for each node.
  void lagrange(T x, T* out) const {
    const T u = count > 1 ? (x - centre) / radius : 0;
    T sum = 0;
    for (Index n = 0; n < count; ++n)
      sum += out[n] = signs[n] / (std::abs(u - places[n]) > 1e-30 ? u - places[n] : 1e-30);
    for (Index n = 0; n < count; ++n) out[n] /= sum;
  }
};

template <class T>
struct Interpolant {
  Nodes<T> nodes[most_axes];  // their grid has the first axis running fastest
  Array<T> charges;           // terms x `stride()`; empty until they are found

  Interpolant(const Corners& corners, const Profile<T>& profile, T tolerance) {
    const Index limit = tolerance > 1e-5 ? 8 : tolerance > 1e-8 ? 11 : Nodes<T>::most;
    for (Index c = 0; c < profile.axes; ++c)
      nodes[c] = {corners.low[c], corners.high[c], profile.units[c], tolerance, limit};
  }

  [[nodiscard]] Index size() const { return nodes[0].count * nodes[1].count * nodes[2].count; }
  [[nodiscard]] Index stride() const { return round_up(size(), 4); }

  void find_charges(const Points<T>& keys, Span all, const Profile<T>& profile,
                    const Terms<T>& terms) {
    charges.assign(terms.count * stride());
    Array<T> shares(stride() * batch_points);
    Array<T> products(terms.count * batch_points);
    for (Index first = all.begin; first < all.end; first += batch_points) {
      const Index count = std::min(batch_points, all.end - first);
      std::fill(products.begin(), products.end(), T{0});
      for (Index j = 0; j < count; ++j) {
        T factors[most_axes][Nodes<T>::most] = {{1}, {1}, {1}};
        T gaps[most_axes] = {};
        for (Index c = 0; c < terms.axes; ++c) {
          const T x = keys.coordinates(c)[first + j];
          nodes[c].lagrange(x, factors[c]);
          gaps[c] = (x - nodes[c].centre) / profile.units[c];
        }
        for (Index third = 0, n = 0; third < nodes[2].count; ++third) {
          for (Index second = 0; second < nodes[1].count; ++second) {
            for (Index i = 0; i < nodes[0].count; ++i)
              shares[n++ * batch_points + j] =
                  factors[0][i] * factors[1][second] * factors[2][third];
          }
        }
        for (const Monomial& monomial : terms.monomials) {
          const T power = monomial.at(gaps);
          for (Index c = 0; c < monomial.charges; ++c)
            products[(monomial.first_term + c) * batch_points + j] =
                power * keys.charges(c, first)[j];
        }
      }
      const Index columns = round_up(count, line<T>);
      add_all_dots<T>({products.data(), batch_points, terms.count, columns},
                      {shares.data(), batch_points, size(), columns}, charges.data(), stride());
    }
  }
};

}  // namespace nadaraya::detail
