// The weights in a Hugging Face folder.
#pragma once

#include <nadaraya/transformer/projection.hpp>
#include <set>

#include "examples/apps/generate/settings.hpp"
#include "examples/apps/support/safetensors.hpp"

namespace generate {

namespace nw = nadaraya;
using nw::Index;

/// Projections borrow the files' bytes, in the type that they are stored in.
class Checkpoint {
 public:
  /// A model that was saved with its head has `prefix` on the other names.
  Checkpoint(const std::filesystem::path& folder, const std::string& prefix) {
    if (const auto adapter = folder / "adapter_config.json"; exists(adapter))
      support::fail(adapter, "adapters are not supported: merge it into the weights");
    std::set<std::string> names{"model.safetensors"};
    const auto index = folder / "model.safetensors.index.json";
    if (!exists(folder / *names.begin()) && exists(index)) {
      names = with_json(index, [](const json& contents) {
        std::set<std::string> shards;
        for (const json& shard : contents.at("weight_map")) shards.insert(shard.get<std::string>());
        if (shards.empty()) throw std::invalid_argument("it names no file");
        return shards;
      });
    }
    for (const std::string& name : names)
      files_.emplace_back(folder / std::filesystem::path(name).filename());
    for (const support::Safetensors& file : files_) {
      file.check_apart();
      for (const auto& [name, tensor] : file.tensors()) {
        const std::string bare = name.substr(name.starts_with(prefix) ? prefix.size() : 0);
        if (!tensors_.try_emplace(bare, &file, &tensor).second)
          support::fail(file.path(), "the folder has the tensor " + bare + " twice");
      }
    }
  }

  [[nodiscard]] bool has(const std::string& name) const { return tensors_.contains(name); }

  /// Throws unless it has the shape that config.json implies, and all its numbers are finite.
  [[nodiscard]] const support::Tensor& tensor(const std::string& name,
                                              const std::vector<Index>& shape) const {
    if (!has(name)) {
      support::fail(files_.front().path(),
                    "it has no tensor " + name + ", which config.json calls for");
    }
    const auto [file, found] = tensors_.at(name);
    if (found->shape != shape) {
      support::fail(file->path(), name + " is " + json(found->shape).dump() +
                                      ", but config.json calls for " + json(shape).dump());
    }
    if (!std::set<std::string>{"F64", "F32", "F16", "BF16"}.contains(found->dtype))
      support::fail(file->path(), name + " is quantised, as " + found->dtype);
    if (!found->is_finite()) support::fail(file->path(), name + " has a NaN or an infinity");
    return *found;
  }

  /// A function that gives one row of an embedding. The others stay in the file.
  [[nodiscard]] auto table(const std::string& name, Index rows, Index width) const {
    return [all = &tensor(name + ".weight", {rows, width})](Index i) {
      return all->row(i).matrix<float>();
    };
  }

  /// As in transformers, config.json says whether there is a bias. One that is only in the file is
  /// not used.
  [[nodiscard]] nw::Projection<> linear(const std::string& name, Index outputs, Index inputs,
                                        bool has_bias = false) const {
    return tensor(name + ".weight", {outputs, inputs}).with_matrix([&](auto&& weight) {
      return nw::Projection<>(
          std::forward<decltype(weight)>(weight),
          has_bias ? tensor(name + ".bias", {outputs}).matrix<float>() : nw::Matrix<float>(1, 0));
    });
  }

  /// GPT-2 stores inputs x outputs, and may have several parts side by side. A copy of outputs x
  /// inputs is faster to read.
  [[nodiscard]] nw::Projection<> transposed(const std::string& name, Index outputs, Index inputs,
                                            Index part = 0, Index parts = 1) const {
    const auto weight = tensor(name + ".weight", {inputs, parts * outputs}).matrix<float>();
    const auto bias = tensor(name + ".bias", {parts * outputs}).matrix<float>();
    return {nw::Matrix<float>(weight.middleCols(part * outputs, outputs).transpose()),
            bias.middleCols(part * outputs, outputs).eval()};
  }

 private:
  std::vector<support::Safetensors> files_;
  std::map<std::string, std::pair<const support::Safetensors*, const support::Tensor*>> tensors_;
};

}  // namespace generate
