// A decoder of the GPT-2, Llama or Qwen3 family.
#pragma once

#include <functional>
#include <nadaraya/nadaraya.hpp>

#include "examples/generate/checkpoint.hpp"

namespace generate {

using Rows = nw::Matrix<float>;
using Attention = nw::MultiHeadAttention<>;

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
  std::vector<int> stop_tokens;
  Index most_positions = std::numeric_limits<Index>::max();

  explicit Model(const std::filesystem::path& folder);

  /// The last hidden state of each token.
  [[nodiscard]] Rows forward(std::span<const int> tokens, Index first_position,
                             const Attend& attend, const nw::Threads& threads) const;
  [[nodiscard]] Rows logits(const Rows& hidden, const nw::Threads& threads) const {
    return head_(final_norm_(hidden), threads);
  }

 private:
  void load_gpt2(const json& config);
  void load_llama(const json& config);

  std::optional<Checkpoint> weights_;
  const support::Tensor* token_embeddings_ = nullptr;
  const support::Tensor* position_embeddings_ = nullptr;
  Norm final_norm_;
  nw::Projection<> head_;
};

}  // namespace generate
