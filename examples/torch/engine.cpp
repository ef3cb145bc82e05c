// Attention behind a C interface, for nadaraya_torch/_engine.py. A function that can fail returns
// its message, or else a null pointer.
#include <nadaraya/backward.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/modifiers/formulas.hpp>
#include <span>

#define EXPORTED extern "C" [[gnu::visibility("default")]]

namespace nw = nadaraya;
using nw::Index;

enum class Type : Index { none, boolean, float16, bfloat16, float32, float64, int64 };

struct Tensor {
  Type type;
  void* data;
  nw::Axes shape;
  nw::Axes strides;

  template <class T>
  [[nodiscard]] nw::Heads<T> as() const {
    return {static_cast<T*>(data), shape, strides};
  }
};

/// The keys, the values and `other` have the type of the queries.
struct Arguments {
  Tensor queries, keys, values;
  Tensor flags, bias;  // a boolean mask and an additive one
  Tensor sinks;        // contiguous doubles along the last axis
  Tensor lists;        // of blocks, as contiguous [batch, queries, lists, entries]
  Tensor other;        // the output, or its gradient in the type of the sums
  double scale;
  double softcap;  // 0 for none
  double dropout;
  std::uint64_t seed;
  Index is_causal;
  Index block;  // the keys that an entry of the lists shows
};

/// Matrices that become PyTorch's tensors where they lie. Python frees them after the last use.
struct Results {
  void* owner;
  std::array<void*, 5> matrices;
};

/// An executor on the threads of PyTorch, by two functions of its stable C interface.
struct TorchThreads {
  using Range = void (*)(std::int64_t begin, std::int64_t end, void* context);
  int (*run)(std::int64_t begin, std::int64_t end, std::int64_t grain, Range, void* context);
  int (*count)(std::uint32_t*);

  [[nodiscard]] Index concurrency() const {
    std::uint32_t threads = 1;
    count(&threads);
    return threads;
  }
  void parallel_for(Index n, auto task) const {
    const Range each = [](std::int64_t begin, std::int64_t end, void* context) {
      for (Index i = begin; i < end; ++i) (*static_cast<decltype(task)*>(context))(i);
    };
    if (run(0, n, 1, each, &task) != 0) throw std::runtime_error("PyTorch's threads failed");
  }
};

namespace {

TorchThreads threads;
thread_local nw::Workspace workspace;
thread_local std::string message;

template <class S>
using Sum = std::conditional_t<std::same_as<S, double>, double, float>;

void with_scalar(Type type, const auto& body) {
  if (type == Type::float16) body(Eigen::half());
  if (type == Type::bfloat16) body(Eigen::bfloat16());
  if (type == Type::float32) body(0.0F);
  if (type == Type::float64) body(0.0);
}

/// Calls `body(queries, keys, values, options...)`.
const char* with_call(const Arguments& a, const auto& body) try {
  std::optional<nw::Bias> bias;
  with_scalar(a.bias.type, [&]<class S>(S) { bias.emplace(a.bias.as<const S>()); });
  const auto mask =
      a.flags.type == Type::boolean ? std::optional(a.flags.as<const bool>()) : std::nullopt;
  const auto causal = a.is_causal != 0 ? std::optional(nw::Causal{}) : std::nullopt;
  const auto softcap = a.softcap != 0 ? std::optional(nw::Softcap{a.softcap}) : std::nullopt;
  std::optional<nw::Sinks> sinks;
  if (a.sinks.type != Type::none)
    sinks.emplace(std::span(static_cast<const double*>(a.sinks.data),
                            static_cast<std::size_t>(a.sinks.shape.dim)));
  std::optional<nw::SelectedBlocks> selected;
  if (const nw::Axes& n = a.lists.shape; a.lists.type != Type::none)
    selected.emplace(nw::Matrix<Index>::Map(static_cast<const Index*>(a.lists.data),
                                            n.batch * n.heads, n.tokens * n.dim),
                     a.block, n.tokens);
  const nw::Dropout dropout{.rate = a.dropout, .seed = a.seed};
  with_scalar(a.queries.type, [&]<class S>(S) {
    // PyTorch aligns the first query with the first key.
    body(a.queries.as<const S>(), a.keys.as<const S>(), a.values.as<const S>(),
         nw::ScaledDot{a.scale}, nw::QueryOffset{0}, causal, mask, selected, softcap, bias, sinks,
         dropout, threads, workspace);
  });
  return nullptr;
} catch (const std::exception& error) {
  return (message = error.what()).c_str();
}

using Owner = std::shared_ptr<void>;

}  // namespace

EXPORTED void use_threads(decltype(TorchThreads::run) run, decltype(TorchThreads::count) count) {
  threads = {run, count};
}

EXPORTED const char* attention(const Arguments* a) {
  return with_call(*a, [&]<class S>(const nw::Heads<const S>& queries, auto&&... rest) {
    nw::attention_into(a->other.as<S>(), queries, rest...);
  });
}

EXPORTED const char* partial(const Arguments* a, Results* results) {
  return with_call(*a, [&]<class S>(const nw::Heads<const S>& queries, auto&&... rest) {
    const auto part = std::make_shared<nw::Partial<Sum<S>>>(nw::partial(queries, rest...));
    *results = {new Owner(part), {part->out.data(), part->log_weight.data()}};
  });
}

/// `forward` is the owner of what `partial` gave. Without one, the forward pass runs again.
EXPORTED const char* backward(const Arguments* a, const Owner* forward, bool wants_mask,
                              Results* results) {
  return with_call(*a, [&]<class S>(const nw::Heads<const S>& queries, auto&&... rest) {
    const auto of = std::make_shared<nw::Gradients<Sum<S>>>();
    const auto run = [&](const auto& saved) {
      nw::backward_into(*of, a->other.as<const Sum<S>>(), queries, rest..., saved,
                        nw::Wanted{.modifiers = wants_mask, .sinks = true});
    };
    if (forward != nullptr) {
      run(*static_cast<const nw::Partial<Sum<S>>*>(forward->get()));
    } else {
      run(std::nullopt);
    }
    *results = {new Owner(of),
                {of->queries.data(), of->keys.data(), of->values.data(),
                 of->modifiers.empty() ? nullptr : of->modifiers.back().data(), of->sinks.data()}};
  });
}

EXPORTED void release(Owner* owner) { delete owner; }
