// A loadable ggml backend. Its device shares the CPU's memory, so ggml's scheduler hands it the
// operators that it supports, and leaves all others to the CPU.
#include <atomic>
#include <dlfcn.h>
#include <ggml-backend-impl.h>
#include <ggml-impl.h>

#include "operators.hpp"

namespace backend {
namespace {

constexpr const char* name = "nadaraya";

/// What one llama.cpp context has of the backend.
struct Instance {
  ggml_backend backend;
  /// A copy, so that `supports_op` can tell the contexts apart.
  ggml_backend_device device;
  /// With `-fa auto`, llama.cpp first asks which device would run the operator, and turns flash
  /// attention off unless that is the layer's own. So we decline until it reserves or runs a graph.
  bool has_started = false;
  Resources resources = {};
};

std::atomic<long> calls = 0;

Instance& instance_of(ggml_backend_t backend) { return *static_cast<Instance*>(backend->context); }

/// Null if none can run the node.
const Operator* operator_for(const ggml_tensor& node) {
  for (const Operator* own :
       {&flash_attention, &lightning_indexer, &gated_delta_net, &rwkv_wkv7, &l2_norm}) {
    if (own->number == node.op && own->can_run(node)) return own;
  }
  return nullptr;
}

ggml_status compute(ggml_backend_t backend, ggml_cgraph* graph) try {
  for (int i = 0; i < ggml_graph_n_nodes(graph); ++i) {
    const ggml_tensor* const node = ggml_graph_node(graph, i);
    if (ggml_op_is_empty(node->op) || ggml_is_empty(node) ||
        (node->flags & GGML_TENSOR_FLAG_COMPUTE) == 0)
      continue;
    const Operator* const own = operator_for(*node);
    if (own == nullptr)
      throw std::invalid_argument(std::string("it cannot run ") + ggml_op_desc(node));
    own->run(*node, instance_of(backend).resources);
    ++calls;
  }
  return GGML_STATUS_SUCCESS;
} catch (const std::exception& error) {
  GGML_LOG_ERROR("%s: %s\n", name, error.what());
  return GGML_STATUS_FAILED;
}

/// Throws if NADARAYA_BITS holds another word.
Index allowed_bits() {
  const char* const set = std::getenv("NADARAYA_BITS");
  const std::string word = set != nullptr ? set : "";
  if (word.empty()) return 0;
  if (word == "8" || word == "16" || word == "32") return std::stoi(word);
  throw std::invalid_argument("NADARAYA_BITS must be 8, 16 or 32, but is \"" + word + '"');
}

ggml_backend_t start(ggml_backend_dev_t device, const char* /*parameters*/) try {
  static ggml_guid guid = {0x6e, 0x61, 0x64, 0x61, 0x72, 0x61, 0x79, 0x61,
                           0x9d, 0x41, 0x27, 0xe8, 0x53, 0xb6, 0x0c, 0x7a};
  auto own = std::make_unique<Instance>();
  own->resources.bits = allowed_bits();
  own->device = *device;
  own->device.context = own.get();
  own->backend = {.guid = &guid, .iface = {}, .device = &own->device, .context = own.get()};
  ggml_backend_i& interface = own->backend.iface;
  interface.get_name = [](ggml_backend_t) { return name; };
  interface.free = [](ggml_backend_t backend) {
    GGML_LOG_DEBUG("%s: it ran %ld operators so far\n", name, calls.load());
    delete &instance_of(backend);
  };
  interface.synchronize = [](ggml_backend_t backend) { instance_of(backend).has_started = true; };
  interface.graph_compute = compute;
  return &own.release()->backend;
} catch (const std::exception& error) {
  GGML_LOG_ERROR("%s: %s\n", name, error.what());
  return nullptr;
}

void set_threads(ggml_backend_t backend, int count) {
  instance_of(backend).resources.team.size = std::max(1, count);
  instance_of(backend).has_started = true;
}

ggml_backend_device make_device(ggml_backend_reg_t registry) {
  ggml_backend_device device{.iface = {}, .reg = registry, .context = nullptr};
  ggml_backend_device_i& interface = device.iface;
  interface.get_name = [](ggml_backend_dev_t) { return name; };
  interface.get_description = [](ggml_backend_dev_t) { return "attention on the CPU"; };
  interface.get_memory = [](ggml_backend_dev_t, size_t* free, size_t* total) {
    *free = *total = 0;
  };
  interface.get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_ACCEL; };
  interface.get_props = [](ggml_backend_dev_t self, ggml_backend_dev_props* props) {
    *props = {};
    props->name = name;
    props->description = ggml_backend_dev_description(self);
    props->type = GGML_BACKEND_DEVICE_TYPE_ACCEL;
    props->caps.mmap_support = true;
  };
  interface.init_backend = start;
  interface.get_buffer_type = [](ggml_backend_dev_t) { return ggml_backend_cpu_buffer_type(); };
  interface.supports_buft = [](ggml_backend_dev_t, ggml_backend_buffer_type_t type) {
    return ggml_backend_buft_is_host(type);
  };
  interface.supports_op = [](ggml_backend_dev_t self, const ggml_tensor* node) {
    const auto* const own = static_cast<const Instance*>(self->context);
    const Operator* const found = operator_for(*node);
    return (own == nullptr || own->has_started) &&
           (ggml_op_is_empty(node->op) || (found != nullptr && found->gains(*node)));
  };
  return device;
}

/// Operators, types and structs are numbered and laid out anew in each ggml. The commits are
/// compared where both are known.
void check_version() {
  const std::string built = BUILT_FOR_COMMIT;
  std::string commit = ggml_commit();
  commit = commit.substr(0, commit.find('-'));
  if (std::string_view(ggml_version()) == BUILT_FOR_VERSION &&
      (built.empty() || commit == "unknown" || built.starts_with(commit)) &&
      ggml_tensor_overhead() - GGML_TENSOR_SIZE == 32 &&
      std::string_view(ggml_op_name(GGML_OP_FLASH_ATTN_EXT)) == "FLASH_ATTN_EXT" &&
      std::string_view(ggml_op_name(GGML_OP_RWKV_WKV7)) == "RWKV_WKV7" &&
      std::string_view(ggml_op_name(GGML_OP_LIGHTNING_INDEXER)) == "LIGHTNING_INDEXER" &&
      types_are_as_built())
    return;
  throw std::runtime_error(
      std::string("it was built for ggml ") + BUILT_FOR_VERSION + " (commit " +
      (built.empty() ? "unknown" : built.substr(0, 9)) + "), but this is ggml " + ggml_version() +
      " (commit " + commit +
      "). Build it again with this program's source tree: ./run llama build TREE");
}

/// Without OpenMP, ggml's threads would spin beside ours.
void check_threads() {
  ggml_backend_reg_t cpu = ggml_backend_reg_by_name("CPU");
  const auto features = reinterpret_cast<ggml_backend_get_features_t>(
      cpu != nullptr ? ggml_backend_reg_get_proc_address(cpu, "ggml_backend_get_features")
                     : nullptr);
  for (auto* feature = features != nullptr ? features(cpu) : nullptr;
       feature != nullptr && feature->name != nullptr; ++feature) {
    if (std::string_view(feature->name) == "OPENMP") return;
  }
  throw std::runtime_error(
      "it needs a CPU backend that is loaded first, and built with GGML_OPENMP=ON");
}

}  // namespace
}  // namespace backend

extern "C" [[gnu::visibility("default")]] ggml_backend_reg_t ggml_backend_init() try {
  using namespace backend;
  check_version();
  check_threads();
  const Index bits = allowed_bits();
  static ggml_backend_reg registry{
      .api_version = GGML_BACKEND_API_VERSION, .iface = {}, .context = nullptr};
  static ggml_backend_device device = make_device(&registry);
  registry.iface.get_name = [](ggml_backend_reg_t) { return name; };
  registry.iface.get_device_count = [](ggml_backend_reg_t) -> size_t { return 1; };
  registry.iface.get_device = [](ggml_backend_reg_t, size_t) { return &device; };
  registry.iface.get_proc_address = [](ggml_backend_reg_t, const char* wanted) -> void* {
    if (std::string_view(wanted) == "ggml_backend_set_n_threads")
      return reinterpret_cast<void*>(set_threads);
    if (std::string_view(wanted) == "nadaraya_calls")
      return reinterpret_cast<void*>(+[] { return calls.load(); });
    return nullptr;
  };
  GGML_LOG_INFO("%s: flash attention is active, with %s and products %s\n", name,
                std::string(nw::isa()).c_str(),
                bits == 0    ? "that are exact, or of 16 bits on quantised keys"
                : bits == 32 ? "that are exact"
                : bits == 16 ? "of 16 bits"
                             : "of 8 and 16 bits");
  return &registry;
} catch (const std::exception& error) {
  GGML_LOG_ERROR("%s is not used: %s\n", backend::name, error.what());
  return nullptr;
}

/// A llama.cpp with its CPU backend linked in, as by default, never reads GGML_BACKEND_PATH. Under
/// LD_PRELOAD this takes the place of the function that all its programs start with.
extern "C" [[gnu::visibility("default")]] void llama_backend_init() {
  if (void* const theirs = dlsym(RTLD_NEXT, "llama_backend_init"))
    reinterpret_cast<void (*)()>(theirs)();
  if (ggml_backend_reg_by_name(backend::name) != nullptr) return;
  if (ggml_backend_reg_t registry = ggml_backend_init()) ggml_backend_register(registry);
}
