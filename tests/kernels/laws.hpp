// The laws that every kernel obeys. A kernel joins as a struct with a static `make(width)`.
#pragma once

#include <nadaraya/core/threads.hpp>

#include "tests/support/testing.hpp"

namespace tests {

/// A random call. Its sizes lie on either side of the borders of packs, strips, tiles and splits.
template <class T>
struct Draw {
  Index batch = 1;
  Index heads = 1;
  Index kv_heads = 1;
  Matrix<T> q, k, v;
  std::optional<nw::Causal> causal;
  std::optional<nw::Window> window;
  std::optional<nw::QueryOffset> offset;
  std::optional<nw::Unnormalized> unnormalized;
  std::optional<nw::Threads> threads;

  [[nodiscard]] Index width() const { return q.cols() / heads; }

  struct Views {
    nw::Heads<const T> q, k, v;
    [[gnu::noinline]] ~Views() = default;
  };
  [[nodiscard, gnu::noinline]] Views views() const {
    return {nw::heads(q, heads, batch), nw::heads(k, kv_heads, batch),
            nw::heads(v, kv_heads, batch)};
  }

  template <class Call>
  auto apply(const Call& call) const {
    const Views data = views();
    return call(data.q, data.k, data.v, causal, window, offset, threads);
  }
};

/// A kernel behind plain functions, so that the laws are compiled once.
template <class T>
struct Subject {
  Matrix<T> (*smooth)(const Draw<T>&);
  Matrix<T> (*reference)(const Draw<T>&);
  nw::Partial<T> (*partial)(const Draw<T>&);  // null if its weights are signed
};

template <class Maker, class T>
Subject<T> subject() {
  Subject<T> functions{};
  functions.smooth = [](const Draw<T>& d) {
    return d.apply([&](const auto&... all) {
      return nw::smooth(all..., Maker::make(d.width()), d.unnormalized);
    });
  };
  functions.reference = [](const Draw<T>& d) {
    return d.apply([&](const auto&... all) {
      return nw::reference::smooth(all..., Maker::make(d.width()), d.unnormalized);
    });
  };
  if constexpr (!nw::detail::is_signed_kernel<decltype(Maker::make(1))>) {
    functions.partial = [](const Draw<T>& d) {
      return d.apply(
          [&](const auto&... all) { return nw::partial(all..., Maker::make(d.width())); });
    };
  }
  return functions;
}

/// The laws are in laws.cpp.
void check_laws(const Subject<float>& single, const Subject<double>& twice);

template <class Maker>
class KernelLaws : public testing::Test {};

TYPED_TEST_SUITE_P(KernelLaws);
TYPED_TEST_P(KernelLaws, Hold) {
  check_laws(subject<TypeParam, float>(), subject<TypeParam, double>());
}
REGISTER_TYPED_TEST_SUITE_P(KernelLaws, Hold);

struct KernelNames {
  template <class Maker>
  // NOLINTNEXTLINE(readability-identifier-naming): GoogleTest calls it so
  static std::string GetName(int /*index*/) {
    return Maker::name;
  }
};

/// Defines the maker `Name` of the kernel that follows, which may use `width`.
#define NADARAYA_LAW_KERNEL(Name, ...)                                     \
  struct Name {                                                            \
    static constexpr const char* name = #Name;                             \
    static auto make([[maybe_unused]] Index width) { return __VA_ARGS__; } \
  }

}  // namespace tests
