// A sum of very many terms, in two parts, so that a large sum does not round new terms away.
#pragma once

#include "nadaraya/core/workspace.hpp"
#include "nadaraya/detail/ops/running_softmax.hpp"

namespace nadaraya::detail {

/// An array of `size` sums, in whole lines. A short sum is the plain one, at no cost.
template <class T>
class LongSum {
 public:
  LongSum(Index size, Arena& memory)
      : size_(size),
        recent_(memory.take<T>(size)),
        settled_(memory.take<T>(size)),
        whole_(memory.take<T>(size)) {}

  void clear() {
    std::fill_n(recent_, size_, T{0});
    terms_ = terms_in_whole_ = 0;
  }

  /// Where to add a term. `count_term` follows each.
  [[nodiscard]] T* recent() const { return recent_; }

  void count_term() {
    if (++terms_ % terms_to_settle != 0) return;
    if (terms_ == terms_to_settle) std::fill_n(settled_, size_, T{0});
    carry_all(settled_, recent_, size_);
  }

  /// The sum of all terms.
  T* whole() {
    if (terms_ < terms_to_settle) return recent_;
    if (std::exchange(terms_in_whole_, terms_) != terms_) {
      transform(Rows<T>{whole_, 0, 1, size_},
                [recent = recent_, settled = settled_]<class P>(const P&, Index, Index i)
                    NADARAYA_INLINE_LAMBDA { return P::load(settled + i) + P::load(recent + i); });
    }
    return whole_;
  }

 private:
  static constexpr Index terms_to_settle = 64;

  Index size_;
  T* recent_;
  T* settled_;
  T* whole_;
  Index terms_ = 0;
  Index terms_in_whole_ = 0;
};

}  // namespace nadaraya::detail
