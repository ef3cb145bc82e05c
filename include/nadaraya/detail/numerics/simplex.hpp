// The simplex search of Nelder and Mead.
#pragma once

#include <vector>

#include "nadaraya/detail/numerics/loops.hpp"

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
  const Index n = start.at.size();
  const auto vertex = [&](const auto& coordinate) {
    const Eigen::VectorX<T> at = vector_of(n, coordinate);
    return Vertex<T>{at, function(at)};
  };
  std::vector<Vertex<T>> simplex{start};
  for (Index i = 0; i < n; ++i)
    simplex.push_back(vertex([&](Index c) { return start.at[c] + (c == i ? size : 0); }));

  for (Index step = 0; step < most_steps; ++step) {
    std::sort(simplex.begin(), simplex.end(),
              [](const Vertex<T>& a, const Vertex<T>& b) { return a.value < b.value; });
    const Vertex<T>& best = simplex.front();
    Vertex<T>& worst = simplex.back();
    Eigen::VectorX<T> centre =
        vector_of(n, [&](Index c) { return -worst.at[c]; });  // of the others
    double spread = 0;
    for (const Vertex<T>& v : simplex) {
      for (Index c = 0; c < n; ++c) centre[c] += v.at[c];
      spread =
          std::max(spread, max_over(n, [&](Index c) { return std::abs(v.at[c] - best.at[c]); }));
    }
    if (spread <= tolerance || worst.value - best.value <= 1e-10 * std::abs(best.value))
      return true;
    for (T& sum : centre) sum /= static_cast<double>(n);

    const auto along = [&](double t) {
      return vertex([&](Index c) { return centre[c] + t * (centre[c] - worst.at[c]); });
    };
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
        *v = vertex([&](Index c) { return (v->at[c] + best.at[c]) / 2; });
    }
  }
  return false;
}

}  // namespace nadaraya::detail
