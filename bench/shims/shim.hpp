// What the files of the C interface share.
#pragma once

#include <nadaraya/nadaraya.hpp>

#include "bench/workload.hpp"

#define EXPORTED extern "C" [[gnu::visibility("default")]]

namespace nw = nadaraya;
using nw::Index;

namespace bench {

inline nw::Threads& threads() {
  static nw::Threads pool(1);
  return pool;
}

inline nw::Workspace& workspace() {
  static nw::Workspace memory;
  return memory;
}

template <class T>
auto rows(T* data, Index count, Index width = 1) {
  return nw::Matrix<std::remove_const_t<T>>::Map(data, count, width);
}

template <class T>
nw::Heads<T> query_view(const Workload& w, T* data) {
  return {data, {1, w.heads, w.queries, w.width}};
}

inline nw::Heads<const float> key_view(const Workload& w, const float* data) {
  return {data, {1, w.kv_heads, w.keys, w.width}};
}

}  // namespace bench
