// The simplex search of Nelder and Mead.
#pragma once

#include <vector>

#include "nadaraya/core/types.hpp"

namespace nadaraya::detail {

template <class T>
struct Vertex {
  Eigen::VectorX<T> at;
  double value;
};

/// Returns whether the simplex shrank to the tolerance, or went flat, within the steps. The
/// function keeps its own best point.
template <class Function, class T>
bool search_simplex(const Function& function, const Vertex<T>& start, double size, double tolerance,
                    Index most_steps) {
  const auto vertex = [&](const Eigen::VectorX<T>& at) { return Vertex<T>{at, function(at)}; };
  const Index n = start.at.size();
  std::vector<Vertex<T>> simplex{start};
  for (Index i = 0; i < n; ++i)
    simplex.push_back(vertex(start.at + size * Eigen::VectorX<T>::Unit(n, i)));

  for (Index step = 0; step < most_steps; ++step) {
    std::sort(simplex.begin(), simplex.end(),
              [](const Vertex<T>& a, const Vertex<T>& b) { return a.value < b.value; });
    const Vertex<T>& best = simplex.front();
    Vertex<T>& worst = simplex.back();
    Eigen::VectorX<T> centre = -worst.at;
    double spread = 0;
    for (const Vertex<T>& v : simplex) {
      centre += v.at;
      spread = std::max(spread, (v.at - best.at).cwiseAbs().maxCoeff());
    }
    if (spread <= tolerance || worst.value - best.value <= 1e-10 * std::abs(best.value))
      return true;
    centre /= static_cast<double>(n);

    const auto along = [&](double t) { return vertex(centre + t * (centre - worst.at)); };
    const Vertex<T> mirrored = along(1);
    if (mirrored.value < best.value) {
      const Vertex<T> further = along(2);
      worst = further.value < mirrored.value ? further : mirrored;
    } else if (mirrored.value < simplex.end()[-2].value) {
      worst = mirrored;
    } else if (const Vertex<T> nearer = along(mirrored.value < worst.value ? 0.5 : -0.5);
               nearer.value < std::min(mirrored.value, worst.value)) {
      worst = nearer;
    } else {
      for (auto v = simplex.begin() + 1; v != simplex.end(); ++v)
        *v = vertex((v->at + best.at) / 2);
    }
  }
  return false;
}

}  // namespace nadaraya::detail
