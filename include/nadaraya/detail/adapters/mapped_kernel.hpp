// Kernels on mapped rows. The maps run once over all rows, and the engine gets what is left of the
// kernel, on the mapped rows.
#pragma once

#include "nadaraya/detail/adapters/kernel.hpp"

namespace nadaraya::detail {

template <class K>
struct OnColumns {
  using Geometry = SomeColumns;
  K kernel;
  Span columns;

  [[nodiscard]] const K& inner() const { return kernel; }
};

/// Maps the rows in place, and returns the kernel that scores them. The two parts of a combination
/// get their rows side by side, each from the start of a line. A feature map that has logs always
/// uses them, because choosing by the data would let one row change the bits of the others.
template <class K, class T>
auto without_maps(const K& kernel, Shape shape, Matrix<T>& queries, Matrix<T>& keys) {
  if constexpr (HasLogFeatures<K>) {
    return without_maps(in_logs(kernel), shape, queries, keys);
  } else if constexpr (HasGeometry<K, Mapped>) {
    apply_maps(kernel, shape, queries, keys);
    return without_maps(kernel.inner(), shape, queries, keys);
  } else if constexpr (maps_inputs<K>) {
    Matrix<T> right_queries = queries;
    Matrix<T> right_keys = keys;
    auto left = without_maps(kernel.left, shape, queries, keys);
    auto right = without_maps(kernel.right, shape, right_queries, right_keys);
    // A constant takes rows of any widths, and reads none.
    const Index first = std::min(queries.cols(), keys.cols());
    const Index middle = round_up(first, line<T>);
    const Index rest = std::min(right_queries.cols(), right_keys.cols());
    for (const auto& [rows, more] :
         {std::pair(&queries, &right_queries), std::pair(&keys, &right_keys)}) {
      rows->conservativeResize(Eigen::NoChange, middle + rest);
      rows->middleCols(first, middle - first).setZero();
      rows->rightCols(rest) = more->leftCols(rest);
    }
    return kernel.with(OnColumns<decltype(left)>{std::move(left), {0, first}},
                       OnColumns<decltype(right)>{std::move(right), {middle, middle + rest}});
  } else {
    return kernel;
  }
}

/// A call's queries and keys as plain rows, by batch item, head and token. Rows that are in no
/// sequence are 0. If there are no rows, it has one of zeros, since few maps handle an empty
/// matrix.
template <class T>
struct PlainRows {
  Shape shape;
  AnyKeys<T> source;
  Matrix<T> queries;
  Matrix<T> keys;
  bool shares_queries;

  NADARAYA_ONCE explicit PlainRows(const Params<T>& params)
      : shape(params.shape),
        source(params.keys),
        shares_queries(shape.rows != shape.batch * shape.queries) {
    queries.setZero(std::max<Index>(1, shape.rows * shape.heads),
                    round_up(shape.query_dim, line<T>));
    keys.setZero(std::max<Index>(1, shape.batch * shape.kv_heads * shape.keys),
                 round_up(shape.key_dim, line<T>));
    for (const Sequence& s : params.sequences) {
      for (Index head = 0; head < shape.heads && !s.keys.empty(); ++head) {
        params.queries.copy({&s, head, s.queries, s.keys}, 1,
                            view_queries(queries).address(s.batch, head, s.queries.begin),
                            queries.cols());
        if (head < shape.kv_heads)
          params.copy_keys(s.batch, head, s.keys,
                           {view_keys(keys).address(s.batch, head, s.keys.begin), keys.cols()});
      }
    }
    queries.conservativeResize(Eigen::NoChange, shape.query_dim);
    keys.conservativeResize(Eigen::NoChange, shape.key_dim);
  }

  struct View : Heads<T> {
    [[nodiscard]] T* address(Index batch, Index head, Index token) const {
      return this->empty() ? nullptr : &(*this)(batch, head, token, 0);
    }
  };

  /// Any matrix with the rows of the queries, or of the keys.
  View view_queries(Matrix<T>& rows) const {
    const Index width = rows.cols();
    return {{rows.data(),
             {shape.batch, shape.heads, shape.queries, width},
             {shares_queries ? 0 : shape.heads * shape.queries * width, shape.queries * width,
              width, 1}}};
  }
  View view_keys(Matrix<T>& rows) const {
    return {{rows.data(), {shape.batch, shape.kv_heads, shape.keys, rows.cols()}}};
  }

  /// Makes the engine read these rows, with the values where they were.
  NADARAYA_ONCE void serve(Params<T>& params) {
    params.shape.query_dim = params.shape.key_dim = queries.cols();
    params.queries = Heads<T>(view_queries(queries));
    served_keys_ = Heads<T>(view_keys(keys));
    params.keys = {
        this, [](const void* self, Index batch, Index head, Span wanted, RowAddresses& list) {
          const auto& rows = *static_cast<const PlainRows*>(self);
          StoredKeys<T> found = rows.source.locate(rows.source.self, batch, head, wanted, list);
          found.keys = {rows_of(rows.served_keys_, batch, head, wanted.begin), &decoder_of<T, T>};
          return found;
        }};
  }

 private:
  AnyView served_keys_;
};

/// Binds the kernel, and returns the mapped rows, which the caller must keep while the engine runs.
template <class T, class K>
std::shared_ptr<const void> bind_mapped(const K& kernel, Params<T>& params) {
  struct Bound {
    PlainRows<T> rows;
    decltype(without_maps(std::declval<K>(), Shape{}, rows.queries, rows.keys)) rest;

    Bound(const K& whole, const Params<T>& of)
        : rows(of), rest(without_maps(whole, of.shape, rows.queries, rows.keys)) {}
  };
  const auto bound = std::make_shared<Bound>(kernel, params);
  bound->rows.serve(params);
  params.kernel = bind_kernel<T>(bound->rest, params.shape);
  return bound;
}

}  // namespace nadaraya::detail
