// LIGHTNING_INDEXER: the score of a key is sum_h w_h max(q_h . k, 0), plus a mask.
#include <nadaraya/formats/ggml.hpp>
#include <nadaraya/top_keys.hpp>

#include "operators.hpp"

namespace backend {
namespace {

template <class S>
S* row_of(const ggml_tensor& x, Index token, int axis, Index stream) {
  return static_cast<S*>(x.data) + token * stride_of<S>(x, axis) +
         stream % x.ne[3] * stride_of<S>(x, 3);
}

template <class S>
void score(const ggml_tensor& node, Resources& resources) {
  const ggml_tensor& q = *node.src[0];
  const ggml_tensor& k = *node.src[1];
  const ggml_tensor& w = *node.src[2];
  constexpr Index most_tokens = 128;  // at a time, which bounds the copy of their scores
  for (Index stream = 0; stream < q.ne[3]; ++stream) {
    const nw::Heads<const S> keys(row_of<const S>(k, 0, 2, stream),
                                  {1, 1, k.ne[2], k.ne[0] / ggml_blck_size(k.type)},
                                  {0, 0, stride_of<S>(k, 2), 1});
    for (Index first = 0; first < q.ne[2]; first += most_tokens) {
      const Index tokens = std::min(most_tokens, q.ne[2] - first);
      const nw::Heads<const float> queries(row_of<const float>(q, first, 2, stream),
                                           {1, q.ne[1], tokens, q.ne[0]},
                                           {0, stride_of<float>(q, 1), stride_of<float>(q, 2), 1});
      const auto weights =
          nw::Matrix<float>::Map(row_of<const float>(w, first, 1, stream), tokens, q.ne[1],
                                 Eigen::OuterStride<>(stride_of<float>(w, 1)));
      const nw::Matrix<float> scores =
          nw::key_scores(queries, keys, nw::Relu{.scale = 1}, nw::HeadWeights{weights},
                         resources.team, resources.workspace);
      resources.team.parallel_for(tokens, [&](Index i) {
        auto* const out = row_of<float>(node, first + i, 1, stream);
        ggml_fp16_to_fp32_row(row_of<const ggml_fp16_t>(*node.src[3], first + i, 1, stream), out,
                              k.ne[2]);
        Eigen::RowVectorXf::Map(out, k.ne[2]) += scores.row(i);
      });
    }
  }
}

decltype(Operator::run) function_for(ggml_type keys) {
  switch (keys) {
    case GGML_TYPE_F32:
      return score<float>;
    case GGML_TYPE_F16:
      return score<Eigen::half>;
    case GGML_TYPE_BF16:
      return score<Eigen::bfloat16>;
    case GGML_TYPE_Q8_0:
      return score<nw::GgmlQ8>;
    default:
      return nullptr;
  }
}

bool can_score(const ggml_tensor& node) {
  return has_at_most(node, 4, 0) && function_for(node.src[1]->type) != nullptr &&
         node.src[0]->type == GGML_TYPE_F32 && node.src[2]->type == GGML_TYPE_F32 &&
         node.src[3]->type == GGML_TYPE_F16 && ggml_is_contiguous(&node) &&
         std::all_of(node.src, node.src + 4,
                     [](const ggml_tensor* x) { return has_whole_rows(*x); });
}

}  // namespace

const Operator lightning_indexer{
    GGML_OP_LIGHTNING_INDEXER, can_score,
    [](const ggml_tensor& node) { return node.src[0]->ne[1] * ggml_nelements(&node) >= 8192; },
    [](const ggml_tensor& node, Resources& resources) {
      function_for(node.src[1]->type)(node, resources);
    }};

}  // namespace backend
