// What fast summation computes. For each query q, and each term with the powers a and the charge c:
//
//   sum_j w(|q - x_j|^2) ((x_j - q) / unit)^a c_j
//
// The first charge of a key is its weight, and the others are its values times that weight. So the
// first term is the total weight. A local polynomial needs the powers; a plain mean has none.
//
// All of this folder works in double. Its classes take that as T, so that only a call with a
// `Tolerance` compiles them.
#pragma once

#include <memory>
#include <vector>

#include "nadaraya/detail/numerics/monomials.hpp"
#include "nadaraya/detail/ops/rows.hpp"

namespace nadaraya::detail {

inline constexpr Index most_axes = 3;

/// The points that one pass takes at a time, and the stride of its scratch rows.
inline constexpr Index batch_points = 128;

/// Stands for the log of 0. It is finite, so that -ffast-math cannot fold it away.
inline constexpr double log_of_nothing = -1e300;

inline bool is_something(double log_weight) { return log_weight > log_of_nothing / 2; }

/// A vector with signed indices.
template <class X>
struct Array : std::vector<X> {
  Array() = default;
  explicit Array(Index size) { assign(size); }

  void assign(Index size) {
    this->clear();
    this->resize(static_cast<std::size_t>(size));
  }
  [[nodiscard]] Index count() const { return static_cast<Index>(this->size()); }
  X& operator[](Index i) { return this->data()[i]; }
  const X& operator[](Index i) const { return this->data()[i]; }
};

/// A product of powers of the gaps, and the terms that it makes with the first `charges` charges.
struct Monomial {
  Index powers[most_axes] = {};
  Index first_term = 0;
  Index charges = 0;

  [[nodiscard]] double at(const double (&gaps)[most_axes]) const {
    double product = 1;
    for (Index c = 0; c < most_axes; ++c) {
      for (Index i = 0; i < powers[c]; ++i) product *= gaps[c];
    }
    return product;
  }
};

template <class T>
struct Terms {
  Index axes;
  Index charges;
  Index degree;
  Array<Monomial> monomials;  // by rising degree
  Index count = 0;

  /// The weight has all powers up to `weight_degree`, and the values those up to `value_degree`.
  Terms(Index columns, Index values, Index weight_degree = 0, Index value_degree = 0)
      : axes(columns), charges(1 + values), degree(weight_degree) {
    for (const MonomialStep& step : list_monomials(axes, degree)) {
      Monomial own = step.degree > 0 ? monomials[step.parent] : Monomial();
      if (step.degree > 0) ++own.powers[step.column];
      own.first_term = count;
      own.charges = step.degree <= value_degree ? charges : 1;
      count += own.charges;
      monomials.push_back(own);
    }
  }

  /// The term of the weight with these powers. Those of the values follow it.
  [[nodiscard]] Index find(const Index (&powers)[most_axes]) const {
    const Monomial* found = monomials.data();
    while (!std::equal(powers, powers + most_axes, found->powers)) ++found;
    return found->first_term;
  }
};

/// The sums of a batch of queries. Each query's are divided by e^shift.
template <class T>
struct SumsBatch {
  Index count;
  const T* origins;  // the row that each query had in the call
  const T* shifts;
  const T* sums;    // a row of `batch_points` for each term
  const T* errors;  // at most, over the total weight times the largest |value| of the term
  char* again;      // set for a query that needs another round, whose sums then replace these
  bool are_relative = false;  // the errors are shares of each even moment itself

  [[nodiscard]] Index query(Index i) const { return static_cast<Index>(origins[i]); }
  /// The rows of a batch lie far apart in a result that is in the caller's order.
  NADARAYA_INLINE void prefetch_rows(const T* results, Index width) const {
    for (Index i = 0; i < count; ++i)
      prefetch_line(reinterpret_cast<std::uintptr_t>(results + query(i) * width));
  }
  [[nodiscard]] T sum(Index term, Index i) const { return sums[term * batch_points + i]; }

  /// Writes each query's shift and then its sums to its row of `to`.
  void write_rows(T* to, Index terms) const {
    prefetch_rows(to, 1 + terms);
    for (Index i = 0; i < count; ++i) {
      T* const row = to + query(i) * (1 + terms);
      row[0] = shifts[i];
      for (Index term = 0; term < terms; ++term) row[1 + term] = sum(term, i);
    }
  }
};

}  // namespace nadaraya::detail
