// GATED_DELTA_NET and RWKV_WKV7, with the L2_NORM that comes before them. Their result is the
// outputs, and then the states. ggml keeps each state transposed, so it is copied in and out, and
// only a prompt pays for that.
#include <nadaraya/linear/memory.hpp>

#include "operators.hpp"

namespace backend {
namespace {

/// The state of a call, and its copies from and to ggml.
class State {
 public:
  State(const nw::MemoryOptions& sizes, const float* first, Resources& resources)
      : sizes_(sizes), team_(resources.team), state_(reuse(resources.state, sizes)) {
    for_each_head(first, [](auto ours, auto theirs) { ours = theirs.transpose(); });
  }

  nw::MemoryState<float>& operator*() const { return state_; }

  void store(float* to) const {
    for_each_head(to, [](auto ours, auto theirs) { theirs = ours.transpose(); });
  }

 private:
  static nw::MemoryState<float>& reuse(std::optional<nw::MemoryState<float>>& kept,
                                       const nw::MemoryOptions& wanted) {
    const auto sizes = [](const nw::MemoryOptions& o) {
      return std::tuple(o.batch, o.heads, o.key_dim, o.history);
    };
    return kept && sizes(kept->options()) == sizes(wanted) ? *kept : kept.emplace(wanted);
  }

  void for_each_head(auto* theirs, const auto& copy) const {
    const Index width = sizes_.key_dim;
    team_.parallel_for(sizes_.batch * sizes_.heads, [&](Index i) {
      copy(state_.matrix(i / sizes_.heads, i % sizes_.heads),
           nw::Matrix<float>::Map(theirs + i * width * width, width, width));
    });
  }

  nw::MemoryOptions sizes_;
  const Team& team_;
  nw::MemoryState<float>& state_;
};

bool has_rows_of_float(const ggml_tensor* x) {
  return x->type == GGML_TYPE_F32 && has_whole_rows(*x);
}

/// Value head h has the key head h mod key heads. So each round of those is a batch item here.
void run_delta(const ggml_tensor& node, Resources& resources) {
  const ggml_tensor& v = *node.src[2];
  const Index width = v.ne[0], heads = node.src[1]->ne[1], rounds = v.ne[1] / heads,
              tokens = v.ne[2];
  const Index outputs = tokens * v.ne[1] * width,
              states = v.ne[1] * width * width;  // of a sequence
  const Index snapshots = std::min<Index>(node.op_params[0], tokens);
  auto* const result = static_cast<float*>(node.data);
  for (Index sequence = 0; sequence < v.ne[3]; ++sequence) {
    const auto input = [&](int number) {
      const ggml_tensor& x = *node.src[number];
      const Index step = stride_of<float>(x, 1);
      return nw::Heads<const float>(
          static_cast<const float*>(x.data) +
              sequence / (v.ne[3] / x.ne[3]) * stride_of<float>(x, 3),
          {rounds, heads, tokens, x.ne[0]},
          {number < 2 ? 0 : heads * step, step, stride_of<float>(x, 2), 1});
    };
    const State state({.batch = rounds,
                       .heads = heads,
                       .key_dim = width,
                       .value_dim = width,
                       .history = snapshots - 1},
                      static_cast<const float*>(node.src[5]->data) + sequence * states, resources);
    nw::scan_into(nw::Heads<float>(result + sequence * outputs, {rounds, heads, tokens, width},
                                   {heads * width, width, v.ne[1] * width, 1}),
                  input(0), input(1), input(2), *state,
                  nw::MemoryRule(nw::ChannelGate{input(3)}, nw::DeltaRule{input(4)}),
                  nw::QueryScale{1 / std::sqrt(static_cast<double>(width))}, resources.team,
                  resources.workspace);
    for (Index back = 0; back < snapshots; ++back) {
      for (Index item = 0; back > 0 && item < rounds; ++item) (*state).rewind(1, item);
      state.store(result + v.ne[3] * (outputs + back * states) + sequence * states);
    }
  }
}

bool can_run_delta(const ggml_tensor& node) {
  return has_at_most(node, 6, 1) && std::all_of(node.src, node.src + 6, has_rows_of_float) &&
         ggml_is_contiguous(node.src[5]) && node.src[0]->ne[1] == node.src[1]->ne[1];
}

void run_wkv7(const ggml_tensor& node, Resources& resources) {
  const ggml_tensor& r = *node.src[0];
  const Index width = r.ne[0], heads = r.ne[1], rows = r.ne[2];
  const auto matrix = [&](const ggml_tensor* x) {
    return nw::Matrix<float>::Map(static_cast<float*>(x->data), rows, heads * width);
  };
  const State state(
      {.batch = node.src[6]->ne[1], .heads = heads, .key_dim = width, .value_dim = width},
      static_cast<const float*>(node.src[6]->data), resources);
  nw::scan_into(matrix(&node), matrix(&r), matrix(node.src[2]), matrix(node.src[3]), *state,
                nw::MemoryRule(nw::ChannelDecay{matrix(node.src[1])},
                               nw::GeneralDelta{matrix(node.src[4]), matrix(node.src[5])}),
                resources.team, resources.workspace);
  state.store(static_cast<float*>(node.data) + rows * heads * width);
}

bool can_run_wkv7(const ggml_tensor& node) {
  return has_at_most(node, 7, 0) && std::all_of(node.src, node.src + 7, [](const ggml_tensor* x) {
           return x->type == GGML_TYPE_F32 && ggml_is_contiguous(x);
         });
}

/// x / max(|x|, epsilon), for each row.
void run_norm(const ggml_tensor& node, Resources& resources) {
  const ggml_tensor& x = *node.src[0];
  resources.team.parallel_for(x.ne[2] * x.ne[3], [&](Index i) {
    const auto rows = [&](const ggml_tensor& of) {
      return nw::Matrix<float>::Map(
          static_cast<float*>(of.data) + i % x.ne[2] * stride_of<float>(of, 2) +
              i / x.ne[2] * stride_of<float>(of, 3),
          x.ne[1], x.ne[0], Eigen::OuterStride<>(stride_of<float>(of, 1)));
    };
    for (Index row = 0; row < x.ne[1]; ++row)
      rows(node).row(row) =
          rows(x).row(row) *
          (1 / std::max(rows(x).row(row).norm(), std::bit_cast<float>(node.op_params[0])));
  });
}

bool can_run_norm(const ggml_tensor& node) {
  return has_at_most(node, 1, 1) && has_rows_of_float(node.src[0]) && has_rows_of_float(&node);
}

}  // namespace

const Operator l2_norm{GGML_OP_L2_NORM, can_run_norm,
                       [](const ggml_tensor& node) { return node.ne[2] >= 32; }, run_norm};
const Operator gated_delta_net{GGML_OP_GATED_DELTA_NET, can_run_delta,
                               [](const ggml_tensor& node) { return node.src[2]->ne[2] >= 32; },
                               run_delta};
const Operator rwkv_wkv7{
    GGML_OP_RWKV_WKV7, can_run_wkv7,
    [](const ggml_tensor& node) { return node.src[0]->ne[2] >= 32 * node.src[6]->ne[1]; },
    run_wkv7};

}  // namespace backend
