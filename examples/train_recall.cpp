// Trains softmax attention, linear attention and a gated delta memory on associative recall. A
// sequence first lists pairs of symbols, and then asks for each key again. Every sequence has new
// pairs, so the one layer has to look them up.
#include <nadaraya/nadaraya.hpp>

#include "examples/support/adam.hpp"
#include "examples/support/plot.hpp"
#include "examples/support/program.hpp"

namespace {

namespace nw = nadaraya;
using nw::Index;
using Rows = nw::Matrix<float>;

constexpr Index symbols = 32;
constexpr Index pairs = 16;
constexpr Index batch = 16;
constexpr Index heads = 2;
constexpr Index dim = 16;
constexpr int steps = 400;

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

// A mixer's input is the projected tokens: queries, keys, values, and two gates for each head. It
// passes its output to `judge`, which returns that output's gradient. It returns the input's.
constexpr Index width = heads * dim;
constexpr Index projected = 3 * width + 2 * heads;
using Judge = std::function<Rows(const Rows&)>;
using Mixer = std::function<Rows(const Rows&, const Judge&)>;

auto part(const Rows& x, Index number) {
  return nw::heads(x.middleCols(number * width, width), heads, batch);
}

Mixer attention_with(const auto& kernel) {
  return [=](const Rows& x, const Judge& judge) -> Rows {
    const auto saved = nw::partial(part(x, 0), part(x, 1), part(x, 2), kernel, nw::Causal{});
    const auto of = nw::backward(judge(saved.out), part(x, 0), part(x, 1), part(x, 2), kernel,
                                 nw::Causal{}, saved);
    return (Rows(x.rows(), projected) << of.queries, of.keys, of.values,
            Rows::Zero(x.rows(), 2 * heads))
        .finished();
  };
}

Rows gated_delta_memory(const Rows& x, const Judge& judge) {
  // The memory starts out keeping 98% at each token.
  const Eigen::ArrayXXf keep = (x.middleCols(3 * width, heads).array() + 4).logistic();
  const Eigen::ArrayXXf beta = x.rightCols(heads).array().logistic();
  const auto rule = nw::gated_delta_net(keep.log(), beta);
  const nw::MemoryState<float> first(
      {.batch = batch, .heads = heads, .key_dim = dim, .value_dim = dim});
  nw::MemoryState<float> state = first;
  const Rows out = nw::scan(part(x, 0), part(x, 1), part(x, 2), state, rule, nw::UnitLength{});
  const auto of =
      nw::backward(judge(out), part(x, 0), part(x, 1), part(x, 2), first, rule, nw::UnitLength{});
  return (Rows(x.rows(), projected) << of.queries, of.keys, of.values,
          (of.forget.array() * (1 - keep)).matrix(),
          (of.write.array() * beta * (1 - beta)).matrix())
      .finished();
}

/// Returns the share of right answers at each step, on sequences that it has not seen.
Eigen::VectorXd train(const Mixer& mixer) {
  std::mt19937 random(0);
  support::Parameter input(2 * symbols, projected, 0.2F, random);
  support::Parameter output(width, symbols, 0.2F, random);
  Eigen::VectorXd accuracy(steps);
  for (double& share_right : accuracy) {
    const Task task(random);
    const Rows of_projected = mixer(task.tokens * input.value, [&](const Rows& mixed) {
      const Rows logits = mixed * output.value;
      const Rows odds = (logits.colwise() - logits.rowwise().maxCoeff()).array().exp();
      share_right = static_cast<double>((odds.cwiseProduct(task.answers).array() == 1).count()) /
                    (batch * pairs);
      // The gradient of the cross entropy.
      const Eigen::VectorXf asked = task.answers.rowwise().sum();
      const Rows of_logits =
          asked.cwiseQuotient(odds.rowwise().sum()).asDiagonal() * odds - task.answers;
      Rows of_mixed = of_logits * output.value.transpose();
      output.descend(mixed.transpose() * of_logits, 0.02F);
      return of_mixed;
    });
    input.descend(task.tokens.transpose() * of_projected, 0.02F);
  }
  return accuracy;
}

void run(const support::Arguments& arguments) {
  support::Plot plot("One layer learns associative recall", {"Step"}, {"Share right"});
  for (const auto& [name, mixer] :
       {std::pair("Softmax attention", attention_with(nw::ScaledDot{})),
        std::pair("Linear attention", attention_with(nw::Features{nw::EluPlusOne{}})),
        std::pair("Gated delta memory", Mixer(gated_delta_memory))}) {
    const Eigen::VectorXd accuracy = train(mixer);
    std::cout << name << ": " << support::number(100 * accuracy.tail(50).mean(), 3)
              << "% right over the last 50 steps\n";
    plot.curve(Eigen::VectorXd::LinSpaced(steps, 1, steps), accuracy, name);
  }
  const auto picture = support::folder_in(arguments) / "train_recall.svg";
  plot.save(picture);
  std::cout << "Drew " << picture.string() << '\n';
}

}  // namespace

int main(int argc, char** argv) { return support::run_program(argc, argv, run); }
