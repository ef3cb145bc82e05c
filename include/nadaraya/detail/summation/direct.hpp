// The sums of a batch of queries over boxes of keys, pair by pair, with the primitives of the
// tiles.
#pragma once

#include "nadaraya/detail/summation/series.hpp"

namespace nadaraya::detail {

/// One worker's batch. The keys of many small boxes are gathered into full tiles.
template <class T>
class DirectSums {
 public:
  DirectSums(const Profile<T>& profile, const Terms<T>& terms)
      : profile_(profile),
        terms_(terms),
        sums_(terms.count * batch_points),
        charges_(terms.charges * batch_points) {
    for (Index c = 0; c < terms.axes; ++c) {
      scales_[c] = reciprocal<T>(profile.bandwidths[c]);
      has_one_scale_ = has_one_scale_ && scales_[c] == scales_[0];
    }
  }

  /// A row for each term and a column for each query, which is divided by e^shift.
  [[nodiscard]] Rows<T> sums() { return {sums_.data(), batch_points, terms_.count, count_}; }
  [[nodiscard]] T* shifts() { return shifts_; }

  /// Starts from sums of 0.
  void start(const Points<T>& queries, Span some, T shift) {
    count_ = some.size();
    origins_ = queries.origins() + some.begin;
    for (Index c = 0; c < terms_.axes; ++c) coordinates_[c] = queries.coordinates(c) + some.begin;
    has_rows_ = false;
    std::fill_n(shifts_, count_, shift);
    for (Index term = 0; term < terms_.count; ++term)
      std::fill_n(sums_.data() + term * batch_points, round_up(count_, line<T>), T{0});
  }

  /// With `hides_own`, no query sees the key that had the same row as itself.
  void add(const Points<T>& keys, const Box<T>& box, bool hides_own) {
    const bool is_merged = !box.tied_charges.empty() && !hides_own;
    const Index end = is_merged ? box.points.begin + 1 : box.points.end;
    for (Index first = box.points.begin; first < end;) {
      const Index count = std::min(end - first, batch_points - gathered_);
      for (Index c = 0; c < terms_.axes; ++c)
        std::copy_n(keys.coordinates(c) + first, count, keys_[c] + gathered_);
      for (Index c = 0; c < terms_.charges; ++c) {
        std::copy_n(is_merged ? &box.tied_charges[c] : keys.charges(c, first), count,
                    charges_.data() + c * batch_points + gathered_);
      }
      if (hides_own) {
        own_ = hull(own_, {gathered_, gathered_ + count});
        std::copy_n(keys.origins() + first, count, key_origins_ + gathered_);
      }
      first += count;
      gathered_ += count;
      if (gathered_ == batch_points) flush();
    }
  }

  /// Adds the keys that are still waiting.
  void flush() {
    if (gathered_ == 0) return;
    for (Index c = 0; c < terms_.axes && !has_rows_; ++c) {
      for (Index i = 0; i < count_; ++i) queries_[i * most_axes + c] = coordinates_[c][i];
    }
    has_rows_ = true;
    for (Index first = 0; first < count_; first += strip) {
      const Scores<T> tile{weights_, stride, std::min(strip, count_ - first),
                           round_up(gathered_, line<T>)};
      weigh(tile, first);
      for (const Monomial& monomial : terms_.monomials) {
        add_all_dots<T>({charges_.data(), batch_points, monomial.charges, tile.columns},
                        monomial.first_term == 0 ? tile : times_gaps(tile, first, monomial),
                        sums_.data() + monomial.first_term * batch_points + first, batch_points);
      }
    }
    gathered_ = 0;
    own_ = {};
  }

 private:
  static constexpr Index strip = 16;
  static constexpr Index stride = batch_points + line<T>;

  /// Fills the tile with weights, and rescales the sums where a shift has risen.
  void weigh(const Scores<T>& tile, Index first) {
    const Operands<T> operands{
        queries_ + first * most_axes, most_axes, {keys_[0], batch_points}, terms_.axes};
    // As `measure_distances` does, so that both put the edge of a compact kernel at the same place.
    const T h = profile_.bandwidths[0];
    if (has_one_scale_ && 0x1p-20 < h && h < 0x1p20) {
      squared_distances(tile, operands, reciprocal<T>(h * h));
    } else {
      squared_distances(tile, operands, scales_, 0, 1);
    }
    profile_.score(tile);
    const T hidden = profile_.gives_logs ? minus_infinity<T>() : 0;
    for (Index row = 0; row < tile.rows; ++row) {
      std::fill(tile.row(row) + gathered_, tile.row(row) + tile.columns, hidden);
      const T* const end = key_origins_ + own_.end;
      const T* const own =
          std::find<const T*>(key_origins_ + own_.begin, end, origins_[first + row]);
      if (own != end) tile.row(row)[own - key_origins_] = hidden;
    }
    if (profile_.gives_logs) {
      T totals[strip] = {};
      T rescale[strip + line<T>];
      exponentiate(tile, shifts_ + first, totals, rescale);
      for (Index row = 0; row < tile.rows; ++row) {
        for (Index term = 0; rescale[row] != 1 && term < terms_.count; ++term)
          sums_[term * batch_points + first + row] *= rescale[row];
      }
    }
  }

  Rows<T> times_gaps(const Scores<T>& tile, Index first, const Monomial& monomial) {
    const Rows<T> out{products_, stride, tile.rows, tile.columns};
    const T* from = tile.data;
    for (Index c = 0; c < terms_.axes; ++c) {
      if (monomial.powers[c] == 0) continue;
      transform(out, [from = std::exchange(from, products_), x = keys_[c],
                      q = queries_ + first * most_axes + c, scale = 1 / profile_.units[c],
                      power = monomial.powers[c]]<class P>(const P&, Index row, Index column)
                         NADARAYA_INLINE_LAMBDA {
                           const P gap = (P::load(x + column) - q[row * most_axes]) * scale;
                           P product = P::load(from + row * stride + column) * gap;
                           for (Index i = 1; i < power; ++i) product *= gap;
                           return product;
                         });
    }
    return out;
  }

  alignas(64) T weights_[strip * stride] = {};
  alignas(64) T products_[strip * stride] = {};
  alignas(64) T keys_[most_axes][batch_points] = {};
  T key_origins_[batch_points] = {};
  T queries_[batch_points * most_axes] = {};
  T shifts_[batch_points] = {};
  T scales_[most_axes] = {};
  const Profile<T>& profile_;
  const Terms<T>& terms_;
  Array<T> sums_;
  Array<T> charges_;
  const T* coordinates_[most_axes] = {};
  const T* origins_ = nullptr;
  Index count_ = 0;
  Index gathered_ = 0;
  Span own_;               // the gathered keys among which a query may find itself
  bool has_rows_ = false;  // of the queries, which only a tile needs
  bool has_one_scale_ = true;
};

}  // namespace nadaraya::detail
