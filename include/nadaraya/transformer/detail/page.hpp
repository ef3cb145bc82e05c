// A page of a KV cache: the keys and values of a fixed number of slots, for all heads.
#pragma once

#include "nadaraya/detail/engine/key_tile.hpp"
#include "nadaraya/transformer/detail/centres.hpp"

namespace nadaraya::detail {

/// Each head has its keys and then its values.
template <class S>
class Page {
 public:
  static constexpr bool is_scaled = std::same_as<S, std::int8_t>;

  explicit Page(const CacheOptions& options)
      : heads_(options.heads),
        slots_(options.page_tokens),
        widths_{options.key_dim, options.values_in_keys ? 0 : options.value_dim},
        data_(memory_.reserve<S>(heads_ * slots_ * (stride(0) + stride(1)))),
        scales_(is_scaled ? scale_memory_.reserve<float>(heads_ * slots_ * (blocks(0) + blocks(1)))
                          : nullptr) {}
  Page(const Page&) = delete;
  Page& operator=(const Page&) = delete;

  [[nodiscard]] Index bytes() const { return memory_.bytes() + scale_memory_.bytes(); }

  /// The rows from a slot on. Part 0 is the keys, and part 1 the values.
  [[nodiscard]] Strided rows(std::size_t part, Index head, Index slot,
                             const Centres& centres) const {
    if (widths_[part] == 0) part = 0;
    Strided rest{reinterpret_cast<std::byte*>(row(part, head, slot)), stride(part), 1, sizeof(S)};
    if constexpr (is_scaled) {
      rest.scales = scales(part, head, slot) + 1;
      rest.scale_stride = blocks(part);
      rest.centres = centres.of(part, head);
    }
    return rest;
  }

  /// The two ranges may overlap.
  void copy(Index slot, const Page& from, Span used) noexcept {
    const auto count = static_cast<std::size_t>(used.size());
    for (Index head = 0; head < heads_; ++head) {
      for (std::size_t part = 0; part < 2; ++part) {
        std::memmove(static_cast<void*>(row(part, head, slot)), from.row(part, head, used.begin),
                     count * static_cast<std::size_t>(stride(part)) * sizeof(S));
        if constexpr (is_scaled) {
          std::memmove(scales(part, head, slot), from.scales(part, head, used.begin),
                       count * static_cast<std::size_t>(blocks(part)) * sizeof(float));
        }
      }
    }
  }

  /// Stores some tokens of a view, from a slot on. `position` is that of the view's first token.
  /// Throws if a finite number is too large for S.
  template <class From>
  void write(std::size_t part, Index slot, const Heads<const From>& from, Span tokens,
             [[maybe_unused]] Index position, [[maybe_unused]] Centres& centres) {
    const Index width = widths_[part];
    const Index step = from.strides().dim;
    for (Index head = 0; head < heads_ && width > 0; ++head) {
      for (Index i = 0; i < tokens.size(); ++i) {
        const From* const source = &from(0, head, tokens.begin + i, 0);
        S* const target = row(part, head, slot + i);
        if constexpr (is_scaled) {
          const auto number = [=](Index c) { return narrowed<float>(source[c * step]); };
          const Index start = centres.choose(part, head, position + tokens.begin + i, number);
          const float* const centre = centres.of(part, head) + start;
          float* const own = scales(part, head, slot + i);
          own[0] = std::bit_cast<float>(static_cast<std::int32_t>(start));
          for (Index first = 0; first < width; first += scale_block) {
            std::array<float, scale_block> block;
            const Index count = std::min(scale_block, width - first);
            for (Index c = 0; c < count; ++c)
              block[static_cast<std::size_t>(c)] = number(first + c) - centre[first + c];
            own[1 + first / scale_block] = quantize(block.data(), count, target + first);
          }
        } else if constexpr (std::same_as<S, From>) {
          if (step == 1) std::copy_n(source, width, target);
          for (Index c = 0; step != 1 && c < width; ++c) target[c] = source[c * step];
        } else {
          for (Index c = 0; c < width; ++c) target[c] = narrowed<S>(source[c * step]);
        }
      }
    }
  }

 private:
  template <class To, class From>
  static To narrowed(From x) {
    const To stored = convert<To>(x);
    require(is_finite(convert<double>(stored)) || !is_finite(convert<double>(x)), "KvCache::append",
            convert<double>(x), " is too large for the cache's storage");
    return stored;
  }

  /// Rounds to multiples of the largest size / 127, and returns that. It is NaN unless all are
  /// finite.
  static float quantize(const float* source, Index count, std::int8_t* target) {
    Bits<float> largest_bits = 0;
    for (Index c = 0; c < count; ++c)
      largest_bits = std::max(largest_bits, bits_of(source[c]) & ~sign_bit<float>);
    const auto largest = std::bit_cast<float>(largest_bits);
    if (largest_bits == 0 || !is_finite(largest)) {
      std::fill_n(target, count, 0);
      return largest_bits == 0 ? 0 : not_a_number<float>();
    }
    const double steps = 127.0 / largest;
    for (Index c = 0; c < count; ++c)
      target[c] = static_cast<std::int8_t>(static_cast<int>(source[c] * steps + 128.5) - 128);
    return largest / 127;
  }

  // Rows of int8 lie at least 2 apart, or their transpose would pass for contiguous rows.
  [[nodiscard]] Index stride(std::size_t part) const {
    return is_scaled && widths_[part] == 1 ? 2 : widths_[part];
  }
  /// The floats beside a row: where its centre is, and its scales.
  [[nodiscard]] Index blocks(std::size_t part) const {
    return widths_[part] == 0 ? 0 : 1 + divide_up(widths_[part], scale_block);
  }

  [[nodiscard]] S* row(std::size_t part, Index head, Index slot) const {
    return data_ + slots_ * (head * (stride(0) + stride(1)) + (part == 1 ? stride(0) : 0)) +
           slot * stride(part);
  }
  [[nodiscard]] float* scales(std::size_t part, Index head, Index slot) const {
    return scales_ + slots_ * (head * (blocks(0) + blocks(1)) + (part == 1 ? blocks(0) : 0)) +
           slot * blocks(part);
  }

  Index heads_;
  Index slots_;
  std::array<Index, 2> widths_;
  Buffer memory_;
  Buffer scale_memory_;
  S* data_;
  float* scales_;
};

}  // namespace nadaraya::detail
