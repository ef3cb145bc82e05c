// Charts as SVG: points, curves and bands over two axes, and a map of weights.
#pragma once

#include <Eigen/Core>
#include <functional>
#include <vector>

#include "examples/support/svg.hpp"

namespace support {

struct Axis {
  std::string name;
  bool logarithmic = false;
  std::function<std::string(double)> label = [](double value) { return number(value, 10); };
};

/// Values that are not finite leave gaps.
class Plot {
 public:
  using Values = Eigen::VectorXd;

  enum class Kind { points, curve, band };
  struct Series {
    Kind kind;
    std::string name;
    Values x, low, high;
  };

  Plot(std::string title, Axis x, Axis y)
      : title_(std::move(title)), x_(std::move(x)), y_(std::move(y)) {}

  void points(const Values& x, const Values& y) { series_.push_back({Kind::points, "", x, y, y}); }
  void curve(const Values& x, const Values& y, const std::string& name = "") {
    series_.push_back({Kind::curve, name, x, y, y});
  }
  void band(const Values& x, const Values& low, const Values& high) {
    series_.push_back({Kind::band, "", x, low, high});
  }

  void save(const std::filesystem::path& path) const;

 private:
  std::string title_;
  Axis x_, y_;
  std::vector<Series> series_;
};

/// A square for each weight, the darker the larger. The rows and the columns share the labels.
void save_weight_map(const std::filesystem::path& path, const std::string& title,
                     const Eigen::MatrixXd& weights, const std::vector<std::string>& labels);

}  // namespace support
