// What each cache storage and eviction policy costs a model in perplexity.
#include <nadaraya/transformer/cache_arrays.hpp>

#include "examples/apps/generate/model.hpp"
#include "examples/apps/generate/tokenizer.hpp"
#include "examples/apps/support/command_line.hpp"
#include "examples/support/svg.hpp"

namespace generate {
namespace {

/// The text is read in chunks, with an eviction after each. The trials of `ProductBits` set their
/// own.
constexpr Index chunk = 16;

/// One type for all policies, so that `measure` compiles only once for each storage.
template <class Storage, class ValueStorage>
using Evict = std::type_identity_t<std::function<void(nw::KvCache<Storage, ValueStorage>&)>>;

class Trial {
 public:
  Trial(const std::filesystem::path& folder, const std::string& text, Index count)
      : model_(folder) {
    tokens_ = read_tokenizer(folder).encode(text);
    if (count < 4 * chunk || count >= std::ssize(tokens_))
      throw std::runtime_error("--tokens must be at least 64, and below the text's " +
                               std::to_string(tokens_.size()));
    tokens_.resize(static_cast<std::size_t>(count) + 1);
  }

  [[nodiscard]] const std::vector<int>& tokens() const { return tokens_; }

  /// Prints a row. `evict(cache)` runs on each layer's cache after each chunk.
  template <class Storage, class ValueStorage = Storage>
  void measure(const std::string& name, const Evict<Storage, ValueStorage>& evict,
               std::optional<nw::ProductBits> bits = {}, Index step = chunk) const {
    std::vector caches(model_.blocks.size(),
                       model_.blocks.front().attention.make_cache<Storage, ValueStorage>());
    const auto attend = [&](std::size_t block, const Attention& layer, const Rows& x) {
      auto& cache = caches[block];
      Eigen::VectorXf totals(cache.size() + x.rows());
      Rows out = layer(x, cache, nw::Causal{}, nw::KeyTotals{totals}, bits, threads_);
      cache.add_weights(totals);
      evict(cache);
      return out;
    };
    const Index count = std::ssize(tokens_) - 1;
    double loss = 0;
    Index largest = 0;
    for (Index first = 0; first < count; first += step) {
      const std::span<const int> part(tokens_.begin() + first,
                                      tokens_.begin() + std::min(count, first + step));
      const Rows logits = model_.logits(model_.forward(part, first, attend, threads_), threads_);
      for (Index i = 0; i < logits.rows(); ++i) {
        const Eigen::ArrayXd row = logits.row(i).cast<double>().array() - logits.row(i).maxCoeff();
        loss += std::log(row.exp().sum()) - row[tokens_[static_cast<std::size_t>(first + i + 1)]];
      }
      largest = std::max(largest, caches.front().size());
    }
    const nw::CacheArrays stored = nw::to_arrays(caches.front());
    const auto rows = static_cast<std::size_t>(caches.front().size());
    const std::size_t bytes = caches.size() * (stored.keys.size() + stored.values.size()) / rows;
    std::cout << "| " << name << " | " << bytes << " | " << largest << " | "
              << support::number(std::exp(loss / static_cast<double>(count))) << " |" << std::endl;
  }

 private:
  Model model_;
  std::vector<int> tokens_;
  nw::Threads threads_{support::core_count()};
};

void run(const support::Arguments& command_line) {
  support::Count tokens;
  const support::Arguments arguments =
      support::parse_options(command_line, "perplexity MODEL TEXT_FILE", 2,
                             {{"--tokens", &tokens, "how many tokens of the text to read (1024)"}});
  const Index count = tokens.value_or(1024);
  const Trial trial(arguments[0], support::read_file(arguments[1]), count);

  std::cout << "| Cache | Bytes per token | Most keys kept | Perplexity |\n|---|---|---|---|\n";
  const auto keep_all = [](auto& /*cache*/) {};
  trial.measure<float>("`float`", keep_all);
  trial.measure<Eigen::half>("`Eigen::half`", keep_all);
  trial.measure<Eigen::bfloat16>("`Eigen::bfloat16`", keep_all);
  trial.measure<std::int8_t>("`std::int8_t`", keep_all);
  trial.measure<std::int8_t, nw::Int4>("`std::int8_t` keys, `Int4` values", keep_all);
  trial.measure<nw::Int4>("`Int4`", keep_all);
  trial.measure<float>("`float`, `ProductBits{16}`", keep_all, nw::ProductBits{16}, 256);
  trial.measure<float>("`float`, `ProductBits{8}`", keep_all, nw::ProductBits{8}, 256);
  trial.measure<std::int8_t>("`std::int8_t`, `ProductBits{8}`", keep_all, nw::ProductBits{8}, 8);

  const Index budget = count / 4;
  const auto with = [](auto policy) {
    return [=](nw::KvCache<float>& cache) { cache.evict(policy); };
  };
  trial.measure<float>("`SlidingWindow`, no first tokens", with(nw::SlidingWindow{budget}));
  trial.measure<float>("`SlidingWindow`, 4 first tokens", with(nw::SlidingWindow{budget - 4, 4}));
  trial.measure<float>("`HeavyHitters`, half of them recent",
                       with(nw::HeavyHitters{budget / 2, budget / 2}));

  // A stand-in for a learned predictor: the first tokens live forever, and rare ones, which have
  // high ids, live four times as long as common ones.
  std::vector<int> sorted = trial.tokens();
  std::sort(sorted.begin(), sorted.end());
  const auto lifespan = [&](Index position) {
    const bool is_rare =
        trial.tokens()[static_cast<std::size_t>(position)] > sorted[sorted.size() * 3 / 4];
    return position < 4 ? count : budget / 2 * (is_rare ? 4 : 1);
  };
  trial.measure<float>("`Expired`, rare tokens live longer", [&](nw::KvCache<float>& cache) {
    const Index added = (cache.next_position() - 1) % chunk + 1;
    cache.set_lifespans(Eigen::VectorX<Index>::NullaryExpr(
        added, [&](Index i) { return lifespan(cache.next_position() - added + i); }));
    cache.evict(nw::Expired{});
  });
}

}  // namespace
}  // namespace generate

int main(int argc, char** argv) { return support::run_program(argc, argv, generate::run); }
