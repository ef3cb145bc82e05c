// Reads the safetensors format: a length, a JSON header of that length, and the tensors' bytes.
#pragma once

#include <cstring>
#include <map>
#include <nadaraya/core/types.hpp>
#include <nlohmann/json.hpp>
#include <vector>

#include "examples/apps/support/mapped_file.hpp"

namespace support {

using nadaraya::Index;

struct Tensor {
  std::string dtype;
  std::vector<Index> shape;
  std::string_view bytes;
  Index size = 0;

  /// All elements as T, with a column for each index of the last axis.
  template <class T>
  [[nodiscard]] nadaraya::Matrix<T> matrix() const {
    bool is_known = false;
    visit_type(dtype, [&](auto /*element*/) { is_known = true; });
    if (!is_known) throw std::runtime_error("a tensor has the unsupported type " + dtype);
    const Index columns = shape.empty() ? 1 : shape.back();
    nadaraya::Matrix<T> out(columns > 0 ? size / columns : 0, columns);
    visit_type(dtype, [&]<class S>(S element) {
      for (Index i = 0; i < size; ++i) {
        std::memcpy(static_cast<void*>(&element), bytes.data() + i * Index{sizeof(S)}, sizeof(S));
        out.data()[i] = static_cast<T>(element);
      }
    });
    return out;
  }

  /// Whether every element is finite as a float.
  [[nodiscard]] bool is_finite() const {
    bool all = true;
    visit_type(dtype, [&]<class S>(S element) {
      using Checked = std::conditional_t<std::is_arithmetic_v<S>, float, S>;
      bool so_far = true;
      for (Index i = 0; i < size; ++i) {
        std::memcpy(static_cast<void*>(&element), bytes.data() + i * Index{sizeof(S)}, sizeof(S));
        so_far &= Eigen::numext::isfinite(static_cast<Checked>(element));
      }
      all = so_far;
    });
    return all;
  }

  /// One row of a tensor of rank 2.
  [[nodiscard]] Tensor row(Index i) const {
    const std::size_t length = bytes.size() / static_cast<std::size_t>(shape.at(0));
    return {dtype,
            {shape.at(1)},
            bytes.substr(static_cast<std::size_t>(i) * length, length),
            shape.at(1)};
  }

  /// Returns what `use` makes of a tensor of rank 2: a map of its bytes if they are aligned floats
  /// of 16 or 32 bits, a copy of those if they are not aligned, and else a copy in float.
  template <class Use>
  auto with_matrix(const Use& use) const {
    const auto as = [&]<class S>(S /*element*/) {
      if (reinterpret_cast<std::uintptr_t>(bytes.data()) % alignof(S) == 0) {
        return use(nadaraya::Matrix<S>::Map(reinterpret_cast<const S*>(bytes.data()), shape.at(0),
                                            shape.at(1)));
      }
      // Older writers did not pad the header, as in GPT-2's file.
      nadaraya::Matrix<S> copy(shape.at(0), shape.at(1));
      std::copy(bytes.begin(), bytes.end(), reinterpret_cast<char*>(copy.data()));
      return use(std::move(copy));
    };
    if (dtype == "F32") return as(float{});
    if (dtype == "F16") return as(Eigen::half{});
    if (dtype == "BF16") return as(Eigen::bfloat16{});
    return use(matrix<float>());
  }

  /// Calls `visit` with a number of the named type, if it is a known one.
  template <class Visitor>
  static void visit_type(const std::string& name, const Visitor& visit) {
    if (name == "F64") visit(double{});
    if (name == "F32") visit(float{});
    if (name == "F16") visit(Eigen::half{});
    if (name == "BF16") visit(Eigen::bfloat16{});
    if (name == "I64") visit(std::int64_t{});
    if (name == "I32") visit(std::int32_t{});
    if (name == "U8" || name == "BOOL") visit(std::uint8_t{});
  }
};

/// Every size that the header claims is checked against the file before anything is read by it.
class Safetensors {
 public:
  std::map<std::string, std::string> metadata;

  explicit Safetensors(const std::filesystem::path& path) : Safetensors(path, map_file(path)) {}

  Safetensors(std::filesystem::path path, std::string bytes)
      : Safetensors(std::move(path), shared_bytes(std::move(bytes))) {}

  Safetensors(std::filesystem::path path, SharedBytes bytes)
      : path_(std::move(path)), bytes_(std::move(bytes)) {
    std::uint64_t length = 0;
    if (bytes_.view.size() < sizeof length) fail(path_, "it is too short for a safetensors file");
    std::memcpy(&length, bytes_.view.data(), sizeof length);
    if (length > bytes_.view.size() - sizeof length)
      fail(path_, "it is truncated, or is no safetensors file");
    try {
      const auto header = nlohmann::json::parse(bytes_.view.substr(sizeof length, length));
      const std::string_view data = bytes_.view.substr(sizeof length + length);
      if (!header.is_object()) fail(path_, "its header is no JSON object");
      for (const auto& [name, entry] : header.items()) {
        if (name != "__metadata__") {
          tensors_.emplace(name, describe(name, entry, data));
        } else if (!entry.is_null()) {
          entry.get_to(metadata);
        }
      }
    } catch (const nlohmann::json::exception& error) {
      fail(path_, std::string("its header is damaged: ") + error.what());
    }
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const std::map<std::string, Tensor>& tensors() const { return tensors_; }
  [[nodiscard]] bool has(const std::string& name) const { return tensors_.contains(name); }

  const Tensor& operator[](const std::string& name) const {
    if (!has(name)) fail(path_, "it has no tensor " + name);
    return tensors_.at(name);
  }

  /// Throws if two tensors share bytes, which the format forbids.
  void check_apart() const {
    std::multimap<const char*, std::string> by_start;
    for (const auto& [name, tensor] : tensors_) {
      if (tensor.size > 0) by_start.emplace(tensor.bytes.data(), name);
    }
    const char* free_from = bytes_.view.data();
    for (const auto& [start, name] : by_start) {
      if (start < free_from) fail(path_, name + " overlaps another tensor");
      free_from = start + tensors_.at(name).bytes.size();
    }
  }

 private:
  [[nodiscard]] Tensor describe(const std::string& name, const nlohmann::json& entry,
                                std::string_view data) const {
    const auto count = [&](const nlohmann::json& number) {
      if (!number.is_number_unsigned()) fail(path_, "a size of " + name + " is no natural number");
      return number.get<std::size_t>();
    };
    const std::size_t begin = count(entry.at("data_offsets").at(0));
    const std::size_t end = count(entry.at("data_offsets").at(1));
    if (begin > end || end > data.size())
      fail(path_, "it is truncated: " + name + " lies past its end");
    Tensor tensor{entry.at("dtype").get<std::string>(), {}, data.substr(begin, end - begin), 1};

    constexpr std::size_t most = std::size_t{1} << 48;
    for (const auto& axis : entry.at("shape")) {
      if (count(axis) > most / std::max<std::size_t>(1, static_cast<std::size_t>(tensor.size)))
        fail(path_, "the shape of " + name + " is too large");
      tensor.size *= tensor.shape.emplace_back(static_cast<Index>(count(axis)));
    }
    // A tensor of an unknown type does no harm until it is read.
    Tensor::visit_type(tensor.dtype, [&](auto element) {
      if (static_cast<std::size_t>(tensor.size) * sizeof element != tensor.bytes.size())
        fail(path_, "the shape of " + name + " does not match its bytes");
    });
    return tensor;
  }

  std::filesystem::path path_;
  SharedBytes bytes_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace support
