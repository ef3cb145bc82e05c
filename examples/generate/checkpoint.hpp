// The configuration and the weights in a Hugging Face folder.
#pragma once

#include <nadaraya/transformer/projection.hpp>
#include <set>

#include "examples/support/safetensors.hpp"

namespace generate {

namespace nw = nadaraya;
using nlohmann::json;
using nw::Index;

/// Returns what `use` makes of a JSON file. What is wrong with it is reported under its name.
template <class Use>
auto with_json(const std::filesystem::path& path, const Use& use) {
  try {
    return use(json::parse(support::read_file(path)));
  } catch (const json::exception& error) {
    support::fail(path, error.what());
  } catch (const std::logic_error& error) {
    support::fail(path, error.what());
  }
}

/// A setting that is missing or null gets the fallback.
template <class T>
T setting(const json& object, const std::string& key, const T& fallback) {
  return object.contains(key) && !object[key].is_null() ? object[key].get<T>() : fallback;
}

/// Projections borrow the files' bytes, in the type that they are stored in.
class Checkpoint {
 public:
  explicit Checkpoint(const std::filesystem::path& folder) {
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
  }

  [[nodiscard]] bool has(const std::string& name) const { return find(name).second != nullptr; }

  /// Throws unless it has the shape that config.json implies.
  [[nodiscard]] const support::Tensor& tensor(const std::string& name,
                                              const std::vector<Index>& shape) const {
    const auto [file, found] = find(name);
    if (found == nullptr)
      support::fail(file->path(), "it has no tensor " + name + ", which config.json calls for");
    if (found->shape != shape) {
      support::fail(file->path(), name + " is " + json(found->shape).dump() +
                                      ", but config.json calls for " + json(shape).dump());
    }
    if (found->dtype.find('F') == std::string::npos)
      support::fail(file->path(), name + " is quantised, as " + found->dtype);
    return *found;
  }

  /// Empty if it is missing.
  [[nodiscard]] nw::Matrix<float> optional_row(const std::string& name, Index size) const {
    return has(name) ? tensor(name, {size}).matrix<float>() : nw::Matrix<float>(1, 0);
  }

  [[nodiscard]] nw::Projection<> linear(const std::string& name, Index outputs,
                                        Index inputs) const {
    return tensor(name + ".weight", {outputs, inputs}).with_matrix([&](auto&& weight) {
      return nw::Projection<>(std::forward<decltype(weight)>(weight),
                              optional_row(name + ".bias", outputs));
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
  /// A model saved with its head has a prefix on the other names.
  [[nodiscard]] std::pair<const support::Safetensors*, const support::Tensor*> find(
      const std::string& name) const {
    for (const support::Safetensors& file : files_) {
      for (const char* const prefix : {"", "model.", "transformer."}) {
        if (file.has(prefix + name)) return {&file, &file[prefix + name]};
      }
    }
    return {&files_.front(), nullptr};
  }

  std::vector<support::Safetensors> files_;
};

}  // namespace generate
