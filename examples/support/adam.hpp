// A matrix of weights that Adam trains.
#pragma once

#include <nadaraya/core/types.hpp>
#include <random>

namespace support {

class Parameter {
 public:
  using Rows = nadaraya::Matrix<float>;
  Rows value;

  /// Uniform within +-size.
  Parameter(Eigen::Index rows, Eigen::Index columns, float size, std::mt19937& random)
      : value(Rows::NullaryExpr(
            rows, columns, [&] { return size * (static_cast<float>(random()) / 0x1p31F - 1); })),
        mean_(0 * value),
        square_(mean_) {}

  void descend(const Rows& gradient, float rate) {
    ++steps_;
    mean_ += 0.1F * (gradient - mean_);
    square_ += 0.001F * (gradient.cwiseAbs2() - square_);
    value.array() -= rate / (1 - std::pow(0.9F, steps_)) * mean_.array() /
                     ((square_.array() / (1 - std::pow(0.999F, steps_))).sqrt() + 1e-8F);
  }

 private:
  Rows mean_;
  Rows square_;
  float steps_ = 0;
};

}  // namespace support
