// Stores key-value pairs in each memory, and plots how many of them it can give back.
#include <nadaraya/nadaraya.hpp>
#include <random>

#include "examples/support/plot.hpp"
#include "examples/support/program.hpp"

namespace {

namespace nw = nadaraya;
using nw::Index;
using Rows = nw::Matrix<float>;

constexpr Index width = 32;

/// What a memory answers to each key, after it has seen all pairs once.
using Memory = std::function<Rows(const Rows& keys, const Rows& values)>;

template <class Rule>
Memory matrix_memory(const Rule& rule, bool momentum = false) {
  return [=](const Rows& keys, const Rows& values) {
    nw::MemoryState state({.key_dim = width, .value_dim = width, .momentum = momentum});
    nw::scan(keys, keys, values, state, rule);
    return nw::recall(keys, state);
  };
}

Rows network_memory(const Rows& keys, const Rows& values) {
  nw::NeuralMemory memory(nw::NeuralWeights<float>::random(width, 4 * width, width),
                          nw::SquaredLoss{}, nw::DecayRetention{}, {.tokens = 8});
  memory.step(keys, values, {.theta = 0.002});
  return memory.recall(keys);
}

/// An answer counts if no other stored value is nearer to it in direction.
double share_recalled(const Memory& memory, Index pairs) {
  constexpr int trials = 5;
  std::mt19937 random(0);
  std::normal_distribution<float> normal;
  const auto unit_rows = [&] {
    return Rows(Rows::NullaryExpr(pairs, width, [&] { return normal(random); }))
        .rowwise()
        .normalized()
        .eval();
  };
  Index right = 0;
  for (int trial = 0; trial < trials; ++trial) {
    const Rows keys = unit_rows();
    const Rows values = unit_rows();
    const Rows likeness = memory(keys, values) * values.transpose();
    right += (likeness.diagonal().array() == likeness.rowwise().maxCoeff().array() &&
              likeness.diagonal().array() > 0)
                 .count();
  }
  return static_cast<double>(right) / static_cast<double>(trials * pairs);
}

void run(const support::Arguments& arguments) {
  const Eigen::RowVectorXf channel_gates = Eigen::RowVectorXf::LinSpaced(width, -0.05F, 0);
  const std::vector<std::pair<std::string, Memory>> memories{
      {"Softmax attention",
       [](const Rows& k, const Rows& v) { return nw::attention(k, k, v, nw::ScaledDot{20}); }},
      {"Linear attention", matrix_memory(nw::linear_attention())},
      {"Retention", matrix_memory(nw::retention({0.98}))},
      {"Gated linear", matrix_memory(nw::gated_linear_attention(nw::heads(channel_gates, 1)))},
      {"DeltaNet", matrix_memory(nw::delta_net(1.0))},
      {"Gated DeltaNet", matrix_memory(nw::gated_delta_net(-0.02, 1.0))},
      {"Titans, matrix", matrix_memory(nw::titans(0.001, 0.5, 0.15), true)},
      {"Network, window of 8", network_memory}};
  const Eigen::VectorXd counts = Eigen::VectorXd::LinSpaced(15, 3, 10).unaryExpr(
      [](double octave) { return std::round(std::exp2(octave)); });
  support::Plot plot("Recall from one pass, with keys and values of width 32",
                     {"Pairs stored", true}, {"Share recalled"});
  for (const auto& named : memories) {
    const Eigen::VectorXd shares = counts.unaryExpr(
        [&](double pairs) { return share_recalled(named.second, static_cast<Index>(pairs)); });
    std::cout << named.first << ": " << shares[4] << " of " << counts[4] << " pairs, "
              << support::number(shares[10], 3) << " of " << counts[10] << '\n';
    plot.curve(counts, shares, named.first);
  }
  const auto picture = support::folder_in(arguments) / "recall.svg";
  plot.save(picture);
  std::cout << "Drew " << picture.string() << '\n';
}

}  // namespace

int main(int argc, char** argv) { return support::run_program(argc, argv, run); }
