// The steps of a memory that work on single rows, which are padded with zeros to a cache line.
#pragma once

#include "nadaraya/detail/products/packed.hpp"

namespace nadaraya::detail {

/// x -> x / sqrt(|x|^2 + epsilon)
template <class T>
void normalize_rows(const Rows<T>& rows, T epsilon) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    for (Index row = 0; row < rows.rows; ++row) {
      T* const data = rows.row(row);
      P sum(0);
      for (Index c = 0; c < rows.columns; c += P::lanes)
        sum = fma(P::load(data + c), P::load(data + c), sum);
      const P factor = 1 / std::sqrt(lane_sum(sum) + epsilon);
      for (Index c = 0; c < rows.columns; c += P::lanes)
        (P::load(data + c) * factor).store(data + c);
    }
  });
}

template <class P, int Packs, class T>
NADARAYA_INLINE void recall_packs(const T* probe, const Packed<T>& matrix, Index depth,
                                  Index columns, Index column, T* out) {
  for (; column + Packs * P::lanes <= columns; column += Packs * P::lanes) {
    const Packed<T> rest{matrix.data + column, matrix.row_stride};
    product_tile<P, 1, Packs>(Product<T>{{out, 0, 1}, {probe}, depth},
                              PacksFrom<Packed<T>>{rest, 0}, 0, column);
  }
  if constexpr (Packs > 1) recall_packs<P, Packs / 2>(probe, matrix, depth, columns, column, out);
}

/// out = probe matrix, for one row and a row-major matrix.
template <class T>
void recall_row(const T* probe, const Packed<T>& matrix, Index depth, Index columns, T* out) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    recall_packs<P, 8>(probe, matrix, depth, columns, 0, out);
  });
}

/// The numbers that a step of the general delta rule has for each row of the state.
template <class T>
struct RowFactors {
  const T* decay;
  const T* eraser;
  const T* key;
  const T* query;
};

template <class P, int Packs, class T>
NADARAYA_INLINE void update_packs(const Rows<T>& state, const RowFactors<T>& by, T* erased,
                                  const T* value, Index column) {
  for (; column + Packs * P::lanes <= state.columns; column += Packs * P::lanes) {
    P e[Packs], v[Packs], out[Packs];
    NADARAYA_UNROLL
    for (int j = 0; j < Packs; ++j) {
      e[j] = P::load(erased + column + j * P::lanes);
      v[j] = P::load(value + column + j * P::lanes);
      out[j] = P(0);
    }
    for (Index c = 0; c < state.rows; ++c) {
      const P decay = by.decay[c], eraser = by.eraser[c], key = by.key[c], query = by.query[c];
      NADARAYA_UNROLL
      for (int j = 0; j < Packs; ++j) {
        T* const at = state.row(c) + column + j * P::lanes;
        const P s = fma(key, v[j], fma(eraser, e[j], P::load(at) * decay));
        s.store(at);
        out[j] = fma(query, s, out[j]);
      }
    }
    NADARAYA_UNROLL
    for (int j = 0; j < Packs; ++j) out[j].store(erased + column + j * P::lanes);
  }
  if constexpr (Packs > 1) update_packs<P, Packs / 2>(state, by, erased, value, column);
}

/// S = diag(decay) S + eraser^T erased + key^T value, in one pass. `erased` then gets query S.
template <class T>
void erase_write_and_read(const Rows<T>& state, const RowFactors<T>& by, T* erased,
                          const T* value) {
  vectorized<T>([=]<class P>()
                    NADARAYA_INLINE_LAMBDA { update_packs<P, 4>(state, by, erased, value, 0); });
}

/// Solves x_t = rate_t (x_t - sum_{j < t} lower_tj x_j) for the rows of x, in place. `brackets`
/// gets what each rate multiplies, with the stride of x.
template <class T>
void substitute_forward(const Rows<T>& x, const T* lower, Index lower_stride, const T* rates,
                        T* brackets) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    for (Index j = 0; j < x.rows; ++j) {
      for (Index c = 0; c < x.columns; c += P::lanes) {
        const P bracket = P::load(x.row(j) + c);
        bracket.store(brackets + j * x.stride + c);
        const P solved = bracket * rates[j];
        solved.store(x.row(j) + c);
        for (Index t = j + 1; t < x.rows; ++t)
          fma(P(lower[t * lower_stride + j]), -solved, P::load(x.row(t) + c)).store(x.row(t) + c);
      }
    }
  });
}

/// Whether all numbers of the rows are finite.
template <class T>
bool all_finite(const Rows<T>& rows) {
  return vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    // A finite number times 0 is 0, and any other gives NaN.
    P sum(0);
    for (Index row = 0; row < rows.rows; ++row) {
      P own(0);
      for (Index c = 0; c < rows.columns; c += P::lanes)
        own = fma(P::load(rows.row(row) + c), P(0), own);
      sum += own;
    }
    return is_finite(lane_sum(sum));
  });
}

/// What has decayed far below rounding becomes 0, before its products with the data underflow.
template <class P>
NADARAYA_INLINE P flushed(const P& x) {
  return select(abs(x) < by_precision<typename P::Scalar>(0x1p-70, 0x1p-700), P(0), x);
}

}  // namespace nadaraya::detail
