// A decoder of the GPT-2, Llama or Qwen3 family.
#pragma once

#include <filesystem>
#include <functional>
#include <nadaraya/core/threads.hpp>
#include <nadaraya/masks/position.hpp>
#include <nadaraya/product_bits.hpp>
#include <nadaraya/transformer/multi_head_attention.hpp>

#include "examples/apps/generate/decoding.hpp"

namespace generate {

namespace nw = nadaraya;
using nlohmann::json;
using nw::Index;
using Rows = nw::Matrix<float>;
using Attention = nw::MultiHeadAttention<>;

class Checkpoint;

/// Causal attention that appends to a cache. It is compiled here once, for all programs.
Rows attend_causally(const Attention& layer, const Rows& x, nw::KvCache<float>& cache,
                     const nw::Threads& threads, nw::Workspace& workspace,
                     const std::optional<nw::ProductBits>& bits = {});

/// The RMS norm, or with a bias the layer norm.
struct Norm {
  nw::RmsNorm scale;
  Rows bias;

  Rows operator()(Rows x) const;
};

struct Block {
  Norm attention_norm;
  Attention attention;
  Norm mlp_norm;
  nw::Projection<> gate;  // absent in GPT-2
  nw::Projection<> up;
  nw::Projection<> down;
};

class Model {
 public:
  /// Runs a block's attention layer on its input. The caller chooses the cache and the options.
  using Attend = std::function<Rows(std::size_t block, const Attention&, const Rows& x)>;

  std::vector<Block> blocks;
  Decoding decoding;
  Index most_positions = std::numeric_limits<Index>::max();
  std::optional<nw::ProductBits> product_bits;  // for `continuation`
  std::optional<Index> steady_up_to;  // the length up to which the Rope's frequencies hold

  /// Throws on a setting that would change the tokens and is not supported.
  explicit Model(const std::filesystem::path& folder);

  /// The last hidden state of each token.
  [[nodiscard]] Rows forward(std::span<const int> tokens, Index first_position,
                             const Attend& attend, const nw::Threads& threads) const;

  /// The two halves of `forward`. Between them the rows of several texts may be stacked.
  [[nodiscard]] Rows embed(std::span<const int> tokens, Index first_position) const;
  [[nodiscard]] Rows run_blocks(Rows x, const Attend& attend, const nw::Threads& threads) const;

  /// Throws unless they are finite.
  [[nodiscard]] Rows logits(const Rows& hidden, const nw::Threads& threads) const;

  /// Adds up to `most` tokens to the prompt, and returns those. `report` gets each at once.
  std::vector<int> continuation(std::vector<int> prompt, Index most, const nw::Threads& threads,
                                const std::function<void(int)>& report) const;

 private:
  void load_gpt2(json config);
  void load_llama(const json& config);
  void load_ends(const std::string& embeddings, Index vocabulary, Index width, bool are_tied);

  /// Settings that are not supported, but do nothing up to a length.
  std::map<std::string, Index> harmless_up_to_;
  std::shared_ptr<const Checkpoint> weights_;
  std::function<Rows(Index)> token_embedding_;
  std::function<Rows(Index)> position_embedding_;  // only in GPT-2
  Norm final_norm_;
  nw::Projection<> head_;
};

}  // namespace generate
