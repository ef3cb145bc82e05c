// Turns a cache's new keys, or its values, into rows of their storage format.
#pragma once

#include <vector>

#include "nadaraya/concepts/key_source.hpp"
#include "nadaraya/detail/engine/params.hpp"
#include "nadaraya/detail/formats/int8.hpp"
#include "nadaraya/formats/int4.hpp"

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
    staging_.reserve<T>((1 + staged_rows) * padded_);
    centres_.resize(static_cast<std::size_t>(centre_numbers()));
  }

  /// The size of the centres, which are [heads, `centre_count`, padded width], or 0 for a format
  /// with none. `centres()` is empty until the first row is written.
  [[nodiscard]] Index centre_numbers() const {
    return F::is_centred ? checked_product("KvCache", {heads_, centre_count, padded_}) : 0;
  }
  [[nodiscard]] const std::vector<float>& centres() const { return centres_; }
  void set_centres(const std::vector<float>& centres) { centres_ = centres; }

  /// Whether imported bytes name a centre that the row of this number can have.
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
        for (Index c = 0; step == 1 && c < width_; c += line<S>)
          prefetch_later(source + c, from.strides().tokens);
        if (step == 1) std::memcpy(to, source, static_cast<std::size_t>(row_bytes()));
        for (Index c = 0; step != 1 && c < width_; ++c)
          reinterpret_cast<S*>(to)[c] = source[c * step];
      }
    } else {
      reserve();
      for (Index first = tokens.begin; first < tokens.end; first += staged_rows) {
        const Span some = intersect(tokens, {first, first + staged_rows});
        Rows<const T> rows{nullptr, from.strides().tokens, some.size(), width_};
        if constexpr (std::same_as<From, T>) {
          if (from.strides().dim == 1) rows.data = &from(0, head, first, 0);
        }
        if (rows.data == nullptr) {
          T* const staged = staging_.reserve<T>(0) + padded_;
          pack<T, Format<From>>(rows_of(from, 0, head, first), rows.rows, width_,
                                {staged, padded_});
          rows = {staged, padded_, rows.rows, width_};
        }
        float* const centres =
            F::is_centred ? centres_.data() + head * centre_count * padded_ : nullptr;
        if (!store(rows, {centres, number + first, is_new},
                   to + (first - tokens.begin) * row_bytes()))
          check_range(is_new ? "KvCache::append" : "KvCache::renumber", from, head, some);
      }
    }
  }

 private:
  static constexpr Index staged_rows = 16;

  /// Prefetches the same column `staged_rows` rows on. A head's rows lie too far apart for the
  /// processor to do that by itself.
  template <class X>
  NADARAYA_INLINE static void prefetch_later(const X* number, Index stride) {
    prefetch_line<true>(reinterpret_cast<std::uintptr_t>(number) +
                        static_cast<std::uintptr_t>(staged_rows * stride) * sizeof(X));
  }

  /// Encodes the rows. Returns false if a number is out of range or not finite.
  bool store(const Rows<const T>& rows, const Centring& first, std::byte* to) {
    const auto largest = static_cast<T>(F::largest);
    return vectorized<T>([=, padded = padded_, bytes = row_bytes(),
                          copy = staging_.reserve<T>(0)]<class P>() NADARAYA_INLINE_LAMBDA {
      P all_misfits(0);
      for (Index i = 0; i < rows.rows; ++i) {
        const T* const row = rows.row(i);
        P misfits(0);
        const auto take = [&](const P& x, Index c) NADARAYA_INLINE_LAMBDA {
          misfits += select(abs(x) <= largest, P(0), P(1));
          x.store(copy + c);
        };
        Index c = 0;
        for (; c + line<T> <= rows.columns; c += line<T>) {
          prefetch_later(row + c, rows.stride);
          NADARAYA_UNROLL
          for (Index j = 0; j < line<T>; j += P::lanes) take(P::load(row + c + j), c + j);
        }
        for (; c < padded; c += P::lanes)
          take(c < rows.columns ? P::load_first(row + c, std::min(P::lanes, rows.columns - c))
                                : P(0),
               c);
        all_misfits += misfits;
        if constexpr (F::is_centred) {
          F::template store<P>(copy, rows.columns, to + i * bytes,
                               {first.centres, first.number + i, first.is_new},
                               lane_sum(misfits) == 0);
        } else {
          (void)first;
          F::template store<P>(copy, rows.columns, to + i * bytes);
        }
      }
      return lane_sum(all_misfits) == 0;
    });
  }

  template <class From>
  NADARAYA_COLD void check_range(const char* call, const Heads<const From>& from, Index head,
                                 Span tokens) const {
    for (Index i = tokens.begin * width_; i < tokens.end * width_; ++i) {
      const auto x = convert<double>(from(0, head, i / width_, i % width_));
      require(!is_finite(x) || std::abs(x) <= F::largest, call, x,
              " is too large for the cache's storage, which ends at ", F::largest);
    }
  }

  Index heads_;
  Index width_;
  Index padded_;
  std::vector<float> centres_;
  Buffer staging_;
};

}  // namespace nadaraya::detail
