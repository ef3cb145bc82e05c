// One outside case: a safetensors file of inputs, options and expected outputs.
#pragma once

#include <nadaraya/core/heads.hpp>
#include <optional>
#include <set>

#include "examples/apps/support/safetensors.hpp"

namespace cases {

namespace nw = nadaraya;
using nw::Index;

/// Thrown for a case that the library has no feature for.
struct Skip : std::runtime_error {
  using runtime_error::runtime_error;
};

class Case : public support::Safetensors {
 public:
  using Safetensors::Safetensors;

  [[nodiscard]] std::string text(const std::string& key, const std::string& fallback = "") const {
    return metadata.contains(key) ? metadata.at(key) : fallback;
  }
  [[nodiscard]] std::optional<double> number(const std::string& key) const {
    return metadata.contains(key) ? std::optional(std::stod(metadata.at(key))) : std::nullopt;
  }
  [[nodiscard]] Index integer(const std::string& key, Index fallback = 0) const {
    return metadata.contains(key) ? std::stoll(metadata.at(key)) : fallback;
  }

  /// With a column for each index of the last axis.
  template <class T = float>
  [[nodiscard]] nw::Matrix<T> matrix(const std::string& name) const {
    return (*this)[name].matrix<T>();
  }

  template <class T = float>
  [[nodiscard]] Eigen::VectorX<T> vector(const std::string& name) const {
    return matrix<T>(name).template reshaped<Eigen::RowMajor>();
  }

  /// A view that owns a copy. Missing leading axes have size 1.
  template <class T = float>
  [[nodiscard]] nw::Heads<T> view(const std::string& name) const {
    std::vector<Index> s = (*this)[name].shape;
    s.insert(s.begin(), 4 - std::min<std::size_t>(4, s.size()), 1);
    const auto data = std::make_shared<nw::Matrix<T>>(matrix<T>(name));
    return {
        data->data(), {s[0], s[1], s[2], s[3]}, {s[1] * s[2] * s[3], s[2] * s[3], s[3], 1}, data};
  }

  /// The same, where a tensor of rank 3 is [batch, tokens, heads * dim] with the heads in an
  /// option.
  template <class T = float>
  [[nodiscard]] nw::Heads<T> view(const std::string& name, const std::string& heads_key) const {
    const std::vector<Index>& shape = (*this)[name].shape;
    if (shape.size() != 3) return view<T>(name);
    const auto data = std::make_shared<nw::Matrix<T>>(matrix<T>(name));
    const auto split = nw::heads(*data, integer(heads_key), shape[0]);
    return {split.data(), split.shape(), split.strides(), data};
  }

  /// The option that `make` builds from a tensor's name, if the case has that tensor.
  template <class Make>
  [[nodiscard]] auto option(const std::string& name, const Make& make) const {
    return has(name) ? std::optional(make(name)) : std::nullopt;
  }

  /// Throws unless the elements, in row-major order, are those of the output `name`.
  template <class Derived>
  void expect(const std::string& name, const Eigen::DenseBase<Derived>& got) {
    const nw::Matrix<double> wide = got.derived().template cast<double>();
    compare(name, wide.reshaped<Eigen::RowMajor>());
  }

  /// A view is compared in the order of the output: by heads, or by tokens if that has rank 3.
  template <class T>
  void expect(const std::string& name, const nw::Heads<T>& got, bool may_be_packed = false) {
    const nw::Axes& n = got.shape();
    const bool by_tokens = may_be_packed && (*this)[name].shape.size() == 3;
    Eigen::VectorXd flat(n.batch * n.heads * n.tokens * n.dim);
    for (Index i = 0; i < flat.size(); ++i) {
      const Index row = i / n.dim;
      flat[i] = nw::detail::convert<double>(
          got(row / n.heads / n.tokens, by_tokens ? row % n.heads : row / n.tokens % n.heads,
              by_tokens ? row / n.heads % n.tokens : row % n.tokens, i % n.dim));
    }
    compare(name, flat);
  }

  [[nodiscard]] bool has_checked(const std::string& name) const { return checked_.contains(name); }

 private:
  void compare(const std::string& name, const Eigen::VectorXd& got) {
    const Eigen::VectorXd want = vector<double>(name);
    if (got.size() != want.size())
      throw std::runtime_error(name + " has " + std::to_string(got.size()) + " elements, not " +
                               std::to_string(want.size()));
    const double atol = number("atol." + name).value_or(number("atol").value());
    const double rtol = number("rtol." + name).value_or(number("rtol").value());
    for (Index i = 0; i < want.size(); ++i) {
      if (std::isinf(want[i]) ? got[i] == want[i]
                              : std::abs(got[i] - want[i]) <= atol + rtol * std::abs(want[i]))
        continue;
      throw std::runtime_error(name + "[" + std::to_string(i) + "] is " +
                               nlohmann::json(got[i]).dump() + ", not " +
                               nlohmann::json(want[i]).dump());
    }
    checked_.insert(name);
  }

  std::set<std::string> checked_;
};

template <class Option>
std::optional<Option> only_if(bool present, const Option& option) {
  return present ? std::optional(option) : std::nullopt;
}

// One function for each family of cases.
void sdpa(Case& c);
void onnx_attention(Case& c);
void rope(Case& c);
void onnx_rotary(Case& c);
void layers(Case& c);
void smoothing(Case& c);
void linear(Case& c);
void onnx_linear_attention(Case& c);

}  // namespace cases
