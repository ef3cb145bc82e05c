// The operators of ggml that run on nadaraya, and what they share.
#pragma once

#include <ggml.h>
#include <nadaraya/attention.hpp>
#include <nadaraya/linear/memory_state.hpp>

namespace backend {

namespace nw = nadaraya;
using nw::Index;

/// ggml's own threads. It runs on OpenMP, whose team belongs to the thread that starts it.
struct Team {
  int size = 1;

  [[nodiscard]] int concurrency() const { return size; }

  /// The whole team starts even for few tasks, since libgomp ends the threads that are left out.
  void parallel_for(Index count, const auto& task) const {
#pragma omp parallel for num_threads(size) schedule(static, 1)
    for (Index i = 0; i < count; ++i) task(i);
  }
};

struct Resources {
  Team team;
  nw::Workspace workspace;
  /// Of the products: 8, 16, or 32 for exact ones. With 0, the type of the cache decides.
  Index bits = 0;
  std::optional<nw::MemoryState<float>> state = {};  // kept for its memory
};

struct Operator {
  ggml_op number;
  /// Whether `run` computes this node.
  bool (*can_run)(const ggml_tensor&);
  /// Whether it is then faster than ggml. Handing a node over takes some microseconds too.
  bool (*gains)(const ggml_tensor&);
  void (*run)(const ggml_tensor&, Resources&);
};

extern const Operator flash_attention, lightning_indexer, gated_delta_net, rwkv_wkv7, l2_norm;

/// Whether the types of a cache have the same numbers in the ggml that has loaded the backend.
bool types_are_as_built();

/// ggml counts axes from the innermost, and strides in bytes.
template <class S>
Index stride_of(const ggml_tensor& x, int axis) {
  return static_cast<Index>(x.nb[axis] / sizeof(S));
}

inline bool has_whole_rows(const ggml_tensor& x) {
  const std::size_t size = ggml_type_size(x.type);
  return x.nb[0] == size && x.nb[1] % size == 0 && x.nb[2] % size == 0 && x.nb[3] % size == 0;
}

/// A later ggml may add an input or a parameter, which would change the operator.
inline bool has_at_most(const ggml_tensor& node, int inputs, int parameters) {
  const auto is_set = [](auto x) { return x != decltype(x){}; };
  return std::none_of(node.src + inputs, std::end(node.src), is_set) &&
         std::none_of(node.op_params + parameters, std::end(node.op_params), is_set);
}

}  // namespace backend
