// Turns a cache's new keys, or its values, into rows of their storage format.
#pragma once

#include <vector>

#include "nadaraya/concepts/key_source.hpp"
#include "nadaraya/detail/engine/params.hpp"
#include "nadaraya/detail/formats/int4.hpp"
#include "nadaraya/detail/formats/int8.hpp"

namespace nadaraya::detail {

template <class S>
class Encoder {
  using T = SumType<S>;
  using F = Format<S>;

 public:
  Encoder(Index heads, Index width)
      : heads_(heads), width_(width), padded_(round_up(width, block_columns)) {
    if constexpr (requires { F::most_columns; }) {
      require(width <= F::most_columns, "KvCache", "this storage takes heads up to a width of ",
              F::most_columns, ", but they have ", width);
    }
  }

  [[nodiscard]] Index row_bytes() const { return width_ > 0 ? F::bytes_for(width_) : 0; }

  [[nodiscard]] RowRun<S> rows_at(const std::byte* first, Index head) const {
    return {reinterpret_cast<const S*>(first), row_bytes() / Index{sizeof(S)}, 1,
            F::is_centred ? centres_.data() + head * centre_count * padded_ : nullptr};
  }

  /// After this, `write` allocates nothing.
  void reserve() {
    staging_.reserve<T>(staged_rows * padded_);
    centres_.resize(static_cast<std::size_t>(centre_numbers()));
  }

  /// For a cache's arrays: [heads, `centre_count`, padded width], or none. They are empty until the
  /// first row.
  [[nodiscard]] Index centre_numbers() const {
    return F::is_centred ? heads_ * centre_count * padded_ : 0;
  }
  [[nodiscard]] const std::vector<float>& centres() const { return centres_; }
  void set_centres(const std::vector<float>& centres) { centres_ = centres; }

  /// Whether stored bytes can be the row of this number.
  [[nodiscard]] bool may_be_row(const std::byte* row, Index number) const {
    if (!F::is_centred || width_ == 0) return true;
    std::int32_t start = 0;
    std::memcpy(&start, row, sizeof(start));
    return start >= 0 && start % padded_ == 0 && start / padded_ <= latest_centre(number);
  }

  /// Stores some tokens of one head. `number` is that of the view's first row; see `Centring`.
  /// Throws if a finite number is too large for S.
  template <class From>
  void write(const Heads<const From>& from, Index head, Span tokens, Index number, std::byte* to,
             bool is_new = true) {
    if (width_ == 0) return;
    if constexpr (std::same_as<S, From>) {
      for (Index i = tokens.begin; i < tokens.end; ++i, to += row_bytes()) {
        const S* const source = &from(0, head, i, 0);
        const Index step = from.strides().dim;
        if (step == 1) std::memcpy(to, source, static_cast<std::size_t>(row_bytes()));
        for (Index c = 0; step != 1 && c < width_; ++c)
          reinterpret_cast<S*>(to)[c] = source[c * step];
      }
    } else {
      reserve();
      for (Index first = tokens.begin; first < tokens.end; first += staged_rows) {
        const Span some = intersect(tokens, {first, first + staged_rows});
        const Rows<T> rows{staging_.reserve<T>(0), padded_, some.size(), padded_};
        pack<T, Format<From>>(rows_of(from, 0, head, first), rows.rows, width_,
                              {rows.data, padded_});
        float* const centres =
            F::is_centred ? centres_.data() + head * centre_count * padded_ : nullptr;
        if (!store(rows, {centres, number + first, is_new},
                   to + (first - tokens.begin) * row_bytes()))
          check_range(from, head, some);
      }
    }
  }

 private:
  static constexpr Index staged_rows = 16;

  /// Returns false if a number is out of range, or is not finite.
  bool store(const Rows<T>& rows, const Centring& first, std::byte* to) {
    const T largest = convert<T>(Eigen::NumTraits<typename F::Range>::highest());
    return vectorized<T>(
        [=, width = width_, bytes = row_bytes()]<class P>() NADARAYA_INLINE_LAMBDA {
          bool all_fit = true;
          for (Index i = 0; i < rows.rows; ++i) {
            T* const row = rows.row(i);
            for (Index c = round_up(width, line<T>); c < rows.columns; c += P::lanes)
              P(0).store(row + c);
            P misfits(0);
            for (Index c = 0; c < width; c += P::lanes)
              misfits += select(abs(P::load(row + c)) <= largest, P(0), P(1));
            const bool fits = lane_sum(misfits) == 0;
            all_fit = all_fit && fits;
            if constexpr (F::is_centred) {
              F::template store<P>(row, width, to + i * bytes,
                                   {first.centres, first.number + i, first.is_new}, fits);
            } else {
              (void)first;
              F::template store<P>(row, width, to + i * bytes);
            }
          }
          return all_fit;
        });
  }

  template <class From>
  NADARAYA_COLD void check_range(const Heads<const From>& from, Index head, Span tokens) const {
    for (Index i = tokens.begin * width_; i < tokens.end * width_; ++i) {
      const auto x = convert<double>(from(0, head, i / width_, i % width_));
      require(!is_finite(x) || is_finite(convert<double>(convert<typename F::Range>(x))),
              "KvCache::append", x, " is too large for the cache's storage");
    }
  }

  Index heads_;
  Index width_;
  Index padded_;
  std::vector<float> centres_;
  Buffer staging_;
};

}  // namespace nadaraya::detail
