// The backward pass. With the normalised weights p, the gradient g of the output, and d_i = g_i .
// out_i, a value gets sum_i p_ij g_i and a log weight gets p_ij (g_i . v_j - d_i). If the loss
// depends on the log of the total, that gradient is subtracted from d_i. Dropout scales g_i
// everywhere but in d_i.
#pragma once

#include "nadaraya/detail/backward/params.hpp"
#include "nadaraya/detail/backward/scratch_rows.hpp"
#include "nadaraya/detail/engine/tile_loop.hpp"

namespace nadaraya::detail {

/// to += from, for `rows` x `columns` elements. It then zeroes `from`, up to a whole line.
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

/// The same with Kahan's step. `lost` has the layout of `to`.
template <class T>
void move_sums(const Packed<T>& from, Index rows, Index columns, T* to, T* lost, Index to_stride) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    for (Index row = 0; row < rows; ++row) {
      for (Index c = 0, i = row * to_stride; c < columns; c += P::lanes, i += P::lanes) {
        const Index count = std::min(P::lanes, columns - c);
        P sum = P::load_first(to + i, count);
        P rest = P::load_first(lost + i, count) + from.template load<P>(row, c);
        carry(sum, rest);
        sum.store_first(to + i, count);
        rest.store_first(lost + i, count);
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
        memory_(memory) {
    // The sums of the keys and values are cleared once for each worker. Each task leaves them at
    // zero.
    if (memory.block == nullptr || memory.was_used) return;
    std::fill(first_sum_, memory.take<T>(0), T{0});
  }

  /// Runs the block against some pieces of its sequence's keys, the last one first. The queries'
  /// sums continue from those in the result, so the bits do not depend on how the pieces are spread
  /// over calls.
  void run(Block block, Index piece_keys, Span pieces, double* parameters, Index table_copy) {
    start(block, parameters, table_copy, block.sequence->keys);
    // Even a block that sees no key has its `dots`.
    if (pieces.end * piece_keys >= block.sequence->keys.size() || skips_light_keys()) load_block();
    for (Index piece = pieces.end - 1; piece >= pieces.begin; --piece) {
      block.keys = Tiling::piece(block.sequence->keys, piece_keys, piece);
      add_keys(block);
    }
    store_query_gradients();
  }

  /// Runs the block against its own keys.
  void run_cell(const Block& block, double* parameters) {
    start(block, parameters, 0, block.keys);
    load_block();
    add_keys(block);
    store_query_gradients();
  }

 private:
  enum class RowKind : char { ordinary, unused, not_finite };  // by the gradient of its output

  static constexpr Index tiles_to_settle = 32;

  void start(const Block& block, double* parameters, Index table_copy, Span all_keys) {
    block_ = block;
    parameters_ = parameters;
    table_copy_ = table_copy;
    has_block_ = false;
    has_many_keys_ = all_keys.size() > 4 * tiles_to_settle * tile_keys_;
  }

  [[nodiscard]] bool skips_light_keys() const {
    return block_.sequence->skips_by_reach && back_.normalizers_of_means != nullptr;
  }

  void load_mean(Index row, const QueryRow& of, Index index) const {
    const Normalizer<T> by = back_.normalizers_of_means[index];
    const bool is_known = !by.is_empty && is_finite(by.shift + by.divisor);
    means_.running_max[row] =
        is_known ? by.shift + std::log(by.divisor) : std::numeric_limits<T>::lowest();
    means_.total[row] = 1;
    for (Index c = 0; c < value_dim(); ++c)
      means_.from(row).values[c] = back_.means(batch(), of.head, of.query, c);
  }

  void add_keys(const Block& block) {
    tiles_ = 0;
    // A slope is larger than its weight by a power of the distance, which the factor allows for.
    const SumsSoFar<T> sums{.sums = means_, .log_largest_factor = 4, .is_final = true};
    loop_.run(
        block, [&](const Tile<T>& tile, Index first_row) { add_tile(tile, first_row); },
        skips_light_keys() ? &sums : nullptr);
    store_key_gradients();
    if (tiles_ == 0 || !has_many_keys_) return;
    carry_all(settled_, of_queries_.data, query_sums());
    std::copy_n(settled_, query_sums(), of_queries_.data);
  }

  void store_query_gradients() const {
    if (!has_block_ || width() == 0) return;
    block_.for_each_row(params_.shape.group(), [&](Index i, const QueryRow& row) {
      std::copy_n(of_queries_.address(i, 0), width(),
                  &back_.of_queries(batch(), row.head, row.query, 0));
    });
  }

  [[nodiscard]] Index query_sums() const {
    return block_.rows(params_.shape.group()) * of_queries_.row_stride;
  }

  [[nodiscard]] Index width() const { return params_.shape.query_dim; }
  [[nodiscard]] Index value_dim() const { return params_.shape.value_dim; }
  [[nodiscard]] Index batch() const { return block_.sequence->batch; }

  void load_block() {
    const Index group = params_.shape.group();
    has_block_ = true;
    AnyQueries<T>(back_.of_queries).copy(block_, group, of_queries_.data, of_queries_.row_stride);
    params_.queries.copy(block_, group, queries_.data, queries_.row_stride);
    back_.gradient.copy(block_, group, gradient_.data, gradient_.row_stride);
    block_.for_each_row(group, [&](Index row, const QueryRow& of) {
      const Index index = row_index(params_.shape, *block_.sequence, of.query, of.head);
      normalizers_[row] = back_.normalizer_at(index);
      if (skips_light_keys()) load_mean(row, of, index);
      zero_non_finite(queries_.address(row, 0), round_up(width(), line<T>));
      T* const g = gradient_.address(row, 0);
      if (normalizers_[row].is_empty) std::fill_n(g, value_dim(), T{0});
      dots_[row] = back_.find_dot(index, g, batch(), of.head, of.query);
      kinds_[row] = back_.is_unused(index, g)    ? RowKind::unused
                    : all_finite(g, value_dim()) ? RowKind::ordinary
                                                 : RowKind::not_finite;
    });
  }

  void load_keys(const KeyTile<T>& tile) {
    store_key_gradients();
    if (tiles_++ % tiles_to_settle == 0 && has_many_keys_) {
      if (tiles_ == 1) std::fill_n(settled_, query_sums(), T{0});
      carry_all(settled_, of_queries_.data, query_sums());
    }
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
    const Sequence& sequence = *block_.sequence;
    for (Index first = 0, end = 0; first < keys.size(); first = end) {
      // A run of keys that follow each other in the result.
      const Index index = sequence.index_of_key(keys.begin + first);
      end = sequence.key_indices == nullptr ? keys.size() : first + 1;
      while (end < keys.size() && sequence.index_of_key(keys.begin + end) == index + end - first)
        ++end;
      const auto move = [&](const Packed<T>& from, const Heads<T>& to, const Heads<T>& lost) {
        if (to.empty()) return;
        T* const start = &to(batch(), block_.kv_head, index, 0);
        if (sequence.blocks < many_blocks)
          return move_sums(from.from(first, 0), end - first, to.shape().dim, start,
                           to.strides().tokens);
        move_sums(from.from(first, 0), end - first, to.shape().dim, start,
                  &lost(batch(), block_.kv_head, index, 0), to.strides().tokens);
      };
      move(of_keys_, back_.of_keys, back_.lost_of_keys);
      move(of_values_, back_.of_values, back_.lost_of_values);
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
          // A plain weight of 0 may have a slope, but it hides a NaN as a mask does.
          const P plain = excess * share;
          (logs ? times_unless_zero(weight, excess)
                : select(score == 0 && !(abs(plain) < plus_infinity<T>()), P(0), plain))
              .store(products.row(row) + column);
        }
      }
    });
  }

  /// Adds the weights times g to the gradients of the values. In the product, a weight of 0 times a
  /// NaN would let the NaN reach a hidden value. So numbers of g that are not finite are added one
  /// by one.
  void add_to_values(const Scores<T>& weights, Index first_row, Span keys) const {
    const Packed<T> to = of_values_.from(keys.begin, 0);
    Packed<T> g = gradient_.from(first_row, 0);
    for (Index row = 0; row < weights.rows; ++row) {
      if (kinds_[first_row + row] != RowKind::not_finite) continue;
      if (g.data != finite_gradient_) {
        std::copy_n(g.data, weights.rows * g.row_stride, finite_gradient_);
        g.data = finite_gradient_;
      }
      for (Index c = 0; c < value_dim(); ++c) {
        if (is_finite(*g.address(row, c))) continue;
        const T number = std::exchange(*g.address(row, c), T{0});
        for (Index key = 0; key < keys.size(); ++key) {
          if (weights.row(row)[key] != 0) *to.address(key, c) += weights.row(row)[key] * number;
        }
      }
    }
    multiply({.out = to.block(keys.size(), value_dim()),
              .a = LeftFactor<T>{weights.data, weights.stride}.transposed(),
              .depth = weights.rows,
              .rescale = adding<T>},
             g);
  }

  void add_tile(const Tile<T>& scored, Index first_row) {
    if (!has_block_) load_block();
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
    if (params_.dropout) params_.dropout(tile);
    differentiate(weights, g, first_row);
    if (params_.dropout) params_.dropout(scored);
    if (!params_.is_logarithmic()) loop_.hide(tile);
    for (Index row = 0; row < g.rows; ++row) {
      if (kinds_[first_row + row] != RowKind::unused) continue;
      std::fill_n(weights.row(row), g.columns, T{0});
      std::fill_n(g.row(row), g.columns, T{0});
    }
    add_to_values(weights, first_row, scored.in_key_tile);

    for (std::size_t i = back_.modifiers.size(); i-- > 0;) {
      const ModifierBackward<T>& modifier = back_.modifiers[i];
      if (modifier.tables != nullptr)
        modifier.add_to_table(modifier.self, tile, modifier.tables[table_copy_]);
      if (modifier.apply == nullptr) continue;
      modifier.apply(modifier.self, tile, loop_.stage(tile, i + 1),
                     back_.wanted.modifiers ? parameters_ + back_.parameters_before(i) : nullptr);
    }
    if (params_.is_logarithmic() && !params_.kernel.gives_logs) {
      chain(g, [plain = loop_.stage(tile, 0)]<class P>(const P&, Index row, Index column)
                   NADARAYA_INLINE_LAMBDA { return 1 / P::load(plain.row(row) + column); });
    }
    const RowGradients<T> sums{queries_.from(first_row, 0),
                               keys_.from(first_key, 0),
                               of_queries_.from(first_row, 0),
                               of_keys_.from(first_key, 0),
                               of_key_columns_.from(0, first_key),
                               &used_key_columns_,
                               spare_rows_};
    back_.kernel.apply(back_.kernel.self, tile, sums, back_.wanted.kernel ? parameters_ : nullptr);
  }

  const Params<T>& params_;
  const BackwardParams<T>& back_;
  TileLoop<T> loop_;
  Index tile_keys_;
  Index block_rows_;
  Arena& memory_;
  Packed<T> queries_ = take_rows<T>(memory_, block_rows_, width());
  Packed<T> gradient_ = take_rows<T>(memory_, block_rows_, value_dim());
  Packed<T> keys_ = take_tall<T>(memory_, tile_keys_, width());
  Packed<T> value_columns_ = take_tall<T>(memory_, value_dim(), tile_keys_);
  T* finite_gradient_ = memory_.take<T>(strip_rows * gradient_.row_stride);  // of a strip
  Normalizer<T>* normalizers_ = memory_.take<Normalizer<T>>(block_rows_);
  T* dots_ = memory_.take<T>(block_rows_);
  RowKind* kinds_ = memory_.take<RowKind>(block_rows_);
  Packed<T> of_queries_ = take_rows<T>(memory_, block_rows_, width());
  T* settled_ = memory_.take<T>(block_rows_ * of_queries_.row_stride);
  RunningSums<T> means_{params_.skips_by_reach ? block_rows_ : 0, value_dim(), memory_};
  Packed<T> spare_rows_ =
      take_rows<T>(memory_, back_.kernel.needs_spare_rows ? strip_rows + tile_keys_ : 0, width());
  T* first_sum_ = memory_.take<T>(0);  // where the next three start, which lie together
  Packed<T> of_keys_ = take_rows<T>(memory_, tile_keys_, width());
  Packed<T> of_values_ = take_rows<T>(memory_, tile_keys_, value_dim());
  Packed<T> of_key_columns_ = take_tall<T>(memory_, width(), tile_keys_);
  Block block_;
  Span loaded_;
  Index tiles_ = 0;  // of this piece so far
  bool has_block_ = false;
  bool has_many_keys_ = false;  // then the sums of the queries move to `settled_` every few tiles
  bool used_key_columns_ = false;
  double* parameters_ = nullptr;
  Index table_copy_ = 0;
};

}  // namespace nadaraya::detail
