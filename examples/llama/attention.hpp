// ggml's operator FLASH_ATTN_EXT, on nadaraya.
#pragma once

#include <ggml.h>
#include <nadaraya/attention.hpp>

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
};

/// Whether `attend` computes this node.
bool can_attend(const ggml_tensor& node);

/// Whether ggml is as fast on this node, since handing it over takes some microseconds too.
bool is_too_small(const ggml_tensor& node);

/// Whether the types that `attend` reads have the same numbers in the ggml that has loaded it.
bool types_are_as_built();

void attend(const ggml_tensor& node, Resources& resources);

}  // namespace backend
