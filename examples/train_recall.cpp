// Trains one attention layer on associative recall. A sequence first lists pairs of symbols, and
// then asks for each key again. Every sequence has new pairs, so the layer has to look them up.
#include <nadaraya/nadaraya.hpp>

#include "examples/support/adam.hpp"
#include "examples/support/plot.hpp"
#include "examples/support/program.hpp"

namespace {

namespace nw = nadaraya;
using nw::Index;
using Rows = nw::Matrix<float>;

constexpr Index symbols = 16;
constexpr Index pairs = 8;
constexpr Index batch = 32;
constexpr int steps = 200;

struct Task {
  Rows tokens = Rows::Zero(batch * 2 * pairs, 2 * symbols);  // a key, and a value or none
  Rows answers = Rows::Zero(batch * 2 * pairs, symbols);     // zero where nothing is asked

  explicit Task(std::mt19937& random) {
    std::array<Index, symbols> keys{};
    std::iota(keys.begin(), keys.end(), 0);
    for (Index first = 0; first < tokens.rows(); first += 2 * pairs) {
      std::shuffle(keys.begin(), keys.end(), random);
      for (Index i = 0; i < pairs; ++i) {
        const Index key = keys[static_cast<std::size_t>(i)];
        const auto value = static_cast<Index>(random() % symbols);
        const Index question = first + 2 * pairs - 1 - i;
        tokens(first + i, key) = tokens(first + i, symbols + value) = tokens(question, key) =
            answers(question, value) = 1;
      }
    }
  }
};

void run(const support::Arguments& arguments) {
  std::mt19937 random(0);
  support::Parameter query(32, 2 * symbols, 0.2F, random);
  support::Parameter key(32, 2 * symbols, 0.2F, random);
  support::Parameter value(32, 2 * symbols, 0.2F, random);
  support::Parameter output(symbols, 32, 0.2F, random);
  // The layer borrows the weights, so it sees each update.
  const nw::MultiHeadAttention<> layer({.heads = 2,
                                        .query = query.value,
                                        .key = key.value,
                                        .value = value.value,
                                        .output = output.value});

  Eigen::VectorXd accuracy(steps);
  for (int step = 0; step < steps; ++step) {
    const Task task(random);
    const auto x = nw::heads(task.tokens, 1, batch);
    const Rows logits = layer(x, nw::Causal{});
    const Rows odds = (logits.colwise() - logits.rowwise().maxCoeff()).array().exp();
    const Eigen::VectorXf asked = task.answers.rowwise().sum();
    // The gradient of the cross entropy.
    const Rows of_logits =
        asked.cwiseQuotient(odds.rowwise().sum()).asDiagonal() * odds - task.answers;
    const auto gradients = nw::backward(layer, of_logits, x, nw::Causal{});
    query.descend(gradients.query.weight, 0.01F);
    key.descend(gradients.key.weight, 0.01F);
    value.descend(gradients.value.weight, 0.01F);
    output.descend(gradients.output.weight, 0.01F);

    accuracy[step] = static_cast<double>((odds.cwiseProduct(task.answers).array() == 1).count()) /
                     (batch * pairs);
    if (step % 25 == 24)
      std::cout << "Step " << step + 1 << ": " << support::number(100 * accuracy[step], 3)
                << "% right on new sequences\n";
  }

  support::Plot plot("One attention layer learns associative recall", {"Step"}, {"Share right"});
  plot.curve(Eigen::VectorXd::LinSpaced(steps, 1, steps), accuracy);
  const auto picture =
      std::filesystem::path(arguments.empty() ? "." : arguments[0]) / "train_recall.svg";
  plot.save(picture);
  std::cout << "Drew " << picture.string() << '\n';
}

}  // namespace

int main(int argc, char** argv) { return support::run_program(argc, argv, run); }
