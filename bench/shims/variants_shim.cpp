// Other ways to ask for the same attention, behind the C interface of shim.cpp.
#include "bench/shims/shim.hpp"

using namespace bench;

/// The window, the softcap or ALiBi as a user would write them.
EXPORTED void attention_by_lambdas(const Workload* w, const float* q, const float* k,
                                   const float* v, float* out) {
  const auto attend = [&](const auto&... options) {
    nw::attention_into(query_view(*w, out), query_view(*w, q), key_view(*w, k), key_view(*w, v),
                       options..., threads(), workspace());
  };
  if (w->window != 0) {
    static const nw::BlockMask band(
        [window = w->window](nw::At at) {
          return at.key <= at.query && at.query - at.key < window;
        },
        w->queries, w->keys);
    attend(band);
  } else if (w->softcap != 0) {
    attend(nw::Causal{}, nw::modify([cap = static_cast<float>(w->softcap)](auto s, auto) {
             return cap * nw::tanh(s / cap);
           }));
  } else {
    const Eigen::VectorXd slope = Eigen::VectorXd::NullaryExpr(
        w->heads, [&](Index head) { return nw::Alibi::default_slope(head, w->heads); });
    attend(nw::Causal{}, nw::modify([&](auto s, auto at) {
             return s - slope[at.head] * nw::abs(at.query - at.key);
           }));
  }
}

EXPORTED void attention_by_table(const Workload* w, const float* q, const float* k, const float* v,
                                 const Eigen::half* table, float* out) {
  nw::attention_into(query_view(*w, out), query_view(*w, q), key_view(*w, k), key_view(*w, v),
                     nw::Bias{rows(table, w->queries, w->keys)}, threads(), workspace());
}

/// `axes` has the sizes of the queries and of the keys, and then their strides. The values lie as
/// the keys do, and the output is contiguous.
EXPORTED void strided_attention(Index element_bytes, const nw::Axes* axes, double scale,
                                const void* q, const void* k, const void* v, void* out) {
  const auto as = [&]<class T>(T* target) {
    const auto view = [&](const void* data, int which) {
      return nw::Heads<const T>(static_cast<const T*>(data), axes[which], axes[which + 2]);
    };
    nw::attention_into(nw::Heads<T>(target, axes[0]), view(q, 0), view(k, 1), view(v, 1),
                       nw::ScaledDot{scale}, threads(), workspace());
  };
  if (element_bytes == 2) as(static_cast<Eigen::half*>(out));
  if (element_bytes == 4) as(static_cast<float*>(out));
  if (element_bytes == 8) as(static_cast<double*>(out));
}

/// A thousand 8 x 8 problems, by the library or in three lines of Eigen.
EXPORTED void tiny(Index by_eigen, const float* data, float* out) {
  const Eigen::MatrixXf q = Eigen::MatrixXf::Map(data, 8, 8);
  const Eigen::MatrixXf k = Eigen::MatrixXf::Map(data + 64, 8, 8);
  const Eigen::MatrixXf v = Eigen::MatrixXf::Map(data + 128, 8, 8);
  auto result = Eigen::MatrixXf::Map(out, 8, 8);
  for (int i = 0; i < 1000; ++i) {
    if (by_eigen == 0) {
      result = nw::attention(q, k, v);
    } else {
      const Eigen::MatrixXf scores = q * k.transpose() / std::sqrt(8.0F);
      const Eigen::ArrayXXf weights =
          (scores.colwise() - scores.rowwise().maxCoeff()).array().exp();
      result = (weights.colwise() / weights.rowwise().sum()).matrix() * v;
    }
  }
}
