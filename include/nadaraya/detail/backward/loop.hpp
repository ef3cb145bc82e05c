// The backward pass. With the normalised weights p, the gradient g of the output, and
// d_i = g_i . out_i, a value gets sum_i p_ij g_i and a log weight gets p_ij (g_i . v_j - d_i).
#pragma once

#include "nadaraya/detail/backward/chain_rule.hpp"
#include "nadaraya/detail/engine/output.hpp"
#include "nadaraya/detail/engine/tile_loop.hpp"

namespace nadaraya::detail {

template <class T>
struct BackwardParams {
  AnyQueries<T> gradient;
  Heads<const T> out;                          // empty where nothing is divided
  const Normalizer<T>* normalizers = nullptr;  // and `dots` gets each d, both by `row_index`
  T* dots = nullptr;
  KernelBackward<T> kernel;
  std::span<const ModifierBackward<T>> modifiers;
  bool wants_kernel = false;
  bool wants_modifiers = false;
  Heads<T> of_queries, of_keys, of_values;  // zeros, with contiguous rows

  /// The kernel's come first, and then each modifier's.
  [[nodiscard]] Index parameters_before(std::size_t modifier) const {
    Index count = wants_kernel ? kernel.parameter_count : 0;
    for (std::size_t i = 0; wants_modifiers && i < modifier; ++i)
      count += modifiers[i].parameter_rows * modifiers[i].parameter_columns;
    return count;
  }
};

/// Moves sums to where they belong: to += from, for `rows` x `columns` elements, and `from` becomes
/// zero up to a whole line.
template <class T>
void move_sums(const Packed<T>& from, Index rows, Index columns, T* to, Index to_stride) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    for (Index row = 0; row < rows; ++row) {
      for (Index c = 0; c < columns; c += P::lanes) {
        T* const target = to + row * to_stride + c;
        (from.template load<P>(row, c) +
         (c + P::lanes <= columns ? P::load(target) : P::load_first(target, columns - c)))
            .store_first(target, columns - c);
        P(0).store(from.address(row, c));
      }
    }
  });
}

template <class T>
void zero_non_finite(T* data, Index count) {
  if (!all_finite(data, count))
    std::replace_if(
        data, data + count, [](T x) { return !is_finite(x); }, T{0});
}

/// One worker's pass over blocks of queries.
template <class T>
class BackwardLoop {
 public:
  BackwardLoop(const Schedule<T>& schedule, const BackwardParams<T>& back, Arena& memory)
      : params_(schedule.params),
        back_(back),
        loop_(schedule, memory, true),
        tile_keys_(schedule.tiling.tile_keys),
        block_rows_(schedule.tiling.block_rows),
        queries_(rows(memory, block_rows_, width())),
        gradient_(rows(memory, block_rows_, value_dim())),
        keys_(tall(memory, tile_keys_, width())),
        value_columns_(tall(memory, value_dim(), tile_keys_)),
        normalizers_(memory.take<Normalizer<T>>(block_rows_)),
        dots_(memory.take<T>(block_rows_)),
        first_sum_(memory.take<T>(0)),
        of_queries_(rows(memory, block_rows_, width())),
        of_keys_(rows(memory, tile_keys_, width())),
        of_values_(rows(memory, tile_keys_, value_dim())),
        of_key_columns_(tall(memory, width(), tile_keys_)) {
    if (memory.block == nullptr) return;
    std::fill(first_sum_, memory.take<T>(0), T{0});
  }

  /// The block against every `step`-th piece of its sequence's keys, from `piece` on.
  void run(Block block, Index piece_keys, Index piece, Index step, double* parameters) {
    block_ = block;
    parameters_ = parameters;
    load_block();
    for (; !(block.keys = Tiling::piece(block.sequence->keys, piece_keys, piece)).empty();
         piece += step) {
      loop_.run(block, [&](const Tile<T>& tile, Index first_row) { add_tile(tile, first_row); });
      store_key_gradients();
    }
    const Index group = params_.shape.group();
    for (Index i = 0; i < group && width() > 0; ++i) {
      move_sums<T>({of_queries_.address(i, 0), group * of_queries_.row_stride},
                   block.queries.size(), width(),
                   &back_.of_queries(batch(), block.kv_head * group + i, block.queries.begin, 0),
                   back_.of_queries.strides().tokens);
    }
  }

 private:
  [[nodiscard]] Index width() const { return params_.shape.query_dim; }
  [[nodiscard]] Index value_dim() const { return params_.shape.value_dim; }
  [[nodiscard]] Index batch() const { return block_.sequence->batch; }

  static Packed<T> rows(Arena& memory, Index count, Index columns) {
    const Index stride = odd_stride<T>(columns);
    return {memory.take<T>(count * stride), stride};
  }
  static Packed<T> tall(Arena& memory, Index count, Index columns) {
    return Packed<T>::tall(memory.take<T>(Packed<T>::size_of_tall(count, columns)), count);
  }

  void load_block() {
    const Index group = params_.shape.group();
    const Span queries = block_.queries;
    params_.queries.copy(block_, group, queries_.data, queries_.row_stride);
    back_.gradient.copy(block_, group, gradient_.data, gradient_.row_stride);
    for (Index i = 0; i < group; ++i) {
      const Index head = block_.kv_head * group + i;
      for (Index query = queries.begin, row = i; query < queries.end; ++query, row += group) {
        const Index index = row_index(params_.shape, *block_.sequence, query, head);
        normalizers_[row] =
            back_.normalizers != nullptr ? back_.normalizers[index] : Normalizer<T>{0, 1, false};
        zero_non_finite(queries_.address(row, 0), round_up(width(), line<T>));
        // The fill of a query with no weight depends on nothing.
        if (normalizers_[row].is_empty) std::fill_n(gradient_.address(row, 0), value_dim(), T{0});
        using Numbers = Eigen::Map<const Eigen::VectorX<T>>;
        const bool has_out = !back_.out.empty() && !normalizers_[row].is_empty;
        back_.dots[index] = dots_[row] =
            has_out ? Numbers(gradient_.address(row, 0), value_dim())
                          .dot(Numbers(&back_.out(batch(), head, query, 0), value_dim()))
                    : 0;
      }
    }
  }

  void load_keys(const KeyTile<T>& tile) {
    store_key_gradients();
    loaded_ = tile.keys();
    const auto& [keys, values] = tile.stored();
    keys.decoder->pack(keys.rows, loaded_.size(), width(), keys_, {});
    values.decoder->pack(values.rows, loaded_.size(), value_dim(), value_columns_,
                         {.transposes = true});
    for (Index c = 0; c < width(); c += line<T>)
      zero_non_finite(keys_.address(0, c), loaded_.size() * line<T>);
  }

  void store_key_gradients() {
    const Span keys = std::exchange(loaded_, {});
    if (keys.empty()) return;
    if (std::exchange(used_key_columns_, false)) {
      for (Index c = 0; c < width(); ++c) {
        for (Index key = 0; key < keys.size(); ++key)
          *of_keys_.address(key, c) += std::exchange(*of_key_columns_.address(c, key), T{0});
      }
    }
    for (const auto& [from, to] :
         {std::pair(&of_keys_, &back_.of_keys), std::pair(&of_values_, &back_.of_values)}) {
      if (!to->empty())
        move_sums(*from, keys.size(), to->shape().dim,
                  &(*to)(batch(), block_.kv_head, keys.begin, 0), to->strides().tokens);
    }
  }

  /// Turns the scores into normalised weights, and the products g . v into the scores' gradient.
  void differentiate(const Scores<T>& scores, const Scores<T>& products, Index first_row) const {
    vectorized<T>([=, by = normalizers_ + first_row, dots = dots_ + first_row,
                   logs = params_.is_logarithmic(),
                   divides = params_.normalization.divides]<class P>() NADARAYA_INLINE_LAMBDA {
      for (Index row = 0; row < scores.rows; ++row) {
        const P shift = by[row].shift;
        const P share = 1 / by[row].divisor;
        const P dot = dots[row];
        Index column = 0;
        // The usual case, in which a hidden pair's weight comes out as 0 by itself.
        for (; logs && divides && is_finite(by[row].shift + by[row].divisor) &&
               column + 4 * P::lanes <= scores.columns;
             column += 4 * P::lanes) {
          P weights[4];
          NADARAYA_UNROLL
          for (int i = 0; i < 4; ++i)
            weights[i] = P::load(scores.row(row) + column + i * P::lanes) - shift;
          relative_weights(weights);
          NADARAYA_UNROLL
          for (int i = 0; i < 4; ++i) {
            T* const product = products.row(row) + column + i * P::lanes;
            (weights[i] * share).store(scores.row(row) + column + i * P::lanes);
            times_unless_zero(weights[i] * share, P::load(product) - dot).store(product);
          }
        }
        for (; column < scores.columns; column += P::lanes) {
          const P score = P::load(scores.row(row) + column);
          const P excess = P::load(products.row(row) + column) - dot;
          const P weight =
              !logs ? times_unless_zero(score, share)
                    : select(is_minus_infinity(score), P(0),
                             divides ? relative_weight(score - shift) * share : exp(score));
          weight.store(scores.row(row) + column);
          (logs ? times_unless_zero(weight, excess) : excess * share)
              .store(products.row(row) + column);
        }
      }
    });
  }

  void add_tile(const Tile<T>& scored, Index first_row) {
    if (loaded_.empty() || loaded_.begin != scored.key_tile->keys().begin)
      load_keys(*scored.key_tile);
    const Index first_key = scored.in_key_tile.begin;
    const Scores<T>& weights = scored.scores;
    SpareScores<T> spare;
    const Tile<T> tile = spare.for_tile(scored);
    const Scores<T>& g = tile.scores;
    multiply({.out = g,
              .a = {gradient_.address(first_row, 0), gradient_.row_stride},
              .depth = value_dim()},
             value_columns_.from(0, first_key));
    differentiate(weights, g, first_row);
    if (!params_.is_logarithmic()) loop_.hide(tile);
    multiply({.out = of_values_.from(first_key, 0).block(tile.keys.size(), value_dim()),
              .a = LeftFactor<T>{weights.data, weights.stride}.transposed(),
              .depth = g.rows,
              .rescale = adding<T>},
             gradient_.from(first_row, 0));

    for (std::size_t i = back_.modifiers.size(); i-- > 0;) {
      const ModifierBackward<T>& modifier = back_.modifiers[i];
      modifier.apply(modifier.self, tile, loop_.stage(tile, i + 1),
                     back_.wants_modifiers ? parameters_ + back_.parameters_before(i) : nullptr);
    }
    if (params_.is_logarithmic() && !params_.kernel.gives_logs) {
      chain(g, [plain = loop_.stage(tile, 0)]<class P>(const P&, Index row, Index column)
                   NADARAYA_INLINE_LAMBDA { return 1 / P::load(plain.row(row) + column); });
    }
    const RowGradients<T> sums{queries_.from(first_row, 0),        keys_.from(first_key, 0),
                               of_queries_.from(first_row, 0),     of_keys_.from(first_key, 0),
                               of_key_columns_.from(0, first_key), &used_key_columns_};
    back_.kernel.apply(back_.kernel.self, tile, sums, back_.wants_kernel ? parameters_ : nullptr);
  }

  const Params<T>& params_;
  const BackwardParams<T>& back_;
  TileLoop<T> loop_;
  Index tile_keys_;
  Index block_rows_;
  Packed<T> queries_, gradient_, keys_, value_columns_;
  Normalizer<T>* normalizers_;
  T* dots_;
  T* first_sum_;  // the four sums lie together
  Packed<T> of_queries_, of_keys_, of_values_, of_key_columns_;
  Block block_;
  Span loaded_;
  bool used_key_columns_ = false;
  double* parameters_ = nullptr;
};

/// Returns the parameters' gradients.
///
/// Queries and keys both collect sums, so with few heads each is dealt into the same number of
/// shares. In each round a share of the queries meets another share of the keys. No two tasks then
/// write one row, and the order of all sums follows from the shape alone.
template <class T>
std::vector<double> run_backward(Schedule<T>& schedule, const BackwardParams<T>& back) {
  const Params<T>& params = schedule.params;
  const Shape& shape = params.shape;
  // It keeps five matrices for a tile of keys, where the forward pass keeps two. So that they share
  // the same 256 KiB of cache, the keys and values get 96.
  schedule.tiling.tile_keys = std::clamp<Index>(
      (Index{96} << 10) /
              std::max<Index>(1, (shape.query_dim + shape.value_dim) * Index{sizeof(T)}) &
          -32,
      64, schedule.tiling.tile_keys);
  const Index count = back.parameters_before(back.modifiers.size());
  // Each task sums the parameters' gradients by itself, in up to 4 MiB for all.
  const Index most_tasks = std::clamp<Index>((Index{1} << 19) / std::max<Index>(1, count), 1, 64);
  const Index units = std::ssize(params.sequences) * shape.kv_heads;
  const Index groups = std::clamp<Index>(units, 1, most_tasks);
  const Index piece_keys = 4 * schedule.tiling.tile_keys;
  const Index shares = std::clamp<Index>(
      std::min({divide_up(8, groups), most_tasks / groups, schedule.tiling.longest / piece_keys}),
      1, 8);

  std::vector<double> parameters(static_cast<std::size_t>(groups * shares * count));
  for (Index round = 0; round < shares; ++round) {
    schedule.run(
        groups * shares, [&](Arena& memory) { BackwardLoop<T>(schedule, back, memory); },
        [&](Index task, Arena& memory) {
          BackwardLoop<T> loop(schedule, back, memory);
          const Index share = task % shares;
          for (Index unit = task / shares; unit < units; unit += groups) {
            const Sequence& sequence =
                params.sequences[static_cast<std::size_t>(unit / shape.kv_heads)];
            for (Index block = share; block < sequence.blocks; block += shares) {
              loop.run({&sequence,
                        unit % shape.kv_heads,
                        Tiling::piece(sequence.queries, sequence.block_queries, block),
                        {}},
                       shares > 1 ? piece_keys : sequence.keys.size(), (share + round) % shares,
                       shares, parameters.data() + task * count);
            }
          }
        });
  }
  for (auto i = static_cast<std::size_t>(count); i < parameters.size(); ++i)
    parameters[i % static_cast<std::size_t>(count)] += parameters[i];
  parameters.resize(static_cast<std::size_t>(count));
  return parameters;
}

}  // namespace nadaraya::detail
