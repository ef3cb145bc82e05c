// How bad input is reported.
#pragma once

#include <array>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <stdexcept>
#include <string>

#include "nadaraya/core/types.hpp"

namespace nadaraya::detail {

/// A word or a number in a message.
class Piece {
 public:
  Piece(const char* text) : text_(text) {}
  template <std::integral Integer>
  Piece(Integer value) : integer_(static_cast<long long>(value)) {}
  Piece(double value) : real_(value), is_real_(true) {}

  void append_to(std::string& message) const {
    std::array<char, 32> digits{};
    if (is_real_) {
      // A number just past a limit of 1 must not be shown as 1.
      const int precision = std::abs(std::abs(real_) - 1) < 1e-5 ? 16 : 6;
      std::snprintf(digits.data(), digits.size(), "%.*g", precision, real_);
    } else {
      std::snprintf(digits.data(), digits.size(), "%lld", integer_);
    }
    message += text_ != nullptr ? text_ : digits.data();
  }

 private:
  const char* text_ = nullptr;
  long long integer_ = 0;
  double real_ = 0;
  bool is_real_ = false;
};

[[noreturn]] NADARAYA_COLD inline void fail(const char* call, std::initializer_list<Piece> pieces) {
  std::string message = "nadaraya::";
  message += call;
  message += ": ";
  for (const Piece& piece : pieces) piece.append_to(message);
#ifdef __cpp_exceptions
  throw std::invalid_argument(message);
#else
  std::fprintf(stderr, "%s\n", message.c_str());
  std::abort();
#endif
}

template <class... Pieces>
[[noreturn]] NADARAYA_COLD void fail_with(const char* call, Pieces... pieces) {
  fail(call, {pieces...});
}

/// Throws `std::invalid_argument` unless the rule holds. The pieces give the rule and the values.
template <class... Pieces>
NADARAYA_INLINE void require(bool holds, const char* call, Pieces... pieces) {
  if (!holds) fail_with(call, pieces...);
}

inline void require_finite(const char* call, const char* name, double value) {
  require(is_finite(value), call, name, " must be finite, but is ", value);
}

inline void require_positive(const char* call, const char* name, double value) {
  require(is_finite(value) && value > 0, call, name, " must be positive and finite, but is ",
          value);
}

template <Dense M>
void require_columns(const char* call, const char* name, const M& data, Index columns) {
  require(data.cols() == columns, call, name, " must have ", columns, " columns, not ",
          data.cols());
}

/// In a function of its own, so that a wrong scalar gives one error.
template <class T, class Given>
void assert_same_scalar() {
  static_assert(std::same_as<T, Given>,
                "nadaraya: this input must have the scalar of the object that takes it");
}

/// The input of an object that works in T. The cast keeps more errors from following the assertion.
template <class T, Dense M>
decltype(auto) checked_input(const char* call, const char* name, const M& data, Index columns) {
  require_columns(call, name, data, columns);
  assert_same_scalar<T, typename M::Scalar>();
  if constexpr (std::same_as<T, typename M::Scalar>) {
    return (data);
  } else {
    return Matrix<T>(data.template cast<T>());
  }
}

/// From 0 to 1, by a test that -ffast-math keeps.
inline bool is_share(double x) { return !is_nan(x) && 0 <= x && x <= 1; }

template <class T>
bool is_finite_row(const Matrix<T>& rows, Index row) {
  const T* const first = rows.data() + row * rows.cols();
  return std::all_of(first, first + rows.cols(), [](T x) { return is_finite(x); });
}

template <class T>
void require_finite_rows(const char* call, const char* name, const Matrix<T>& rows) {
  for (Index row = 0; row < rows.rows(); ++row)
    require(is_finite_row(rows, row), call, "row ", row, " of ", name, " is not finite");
}

/// The product of sizes that are not negative, refused if no memory could hold that many bytes.
inline Index checked_product(const char* call, std::initializer_list<Index> sizes) {
  constexpr Index limit = far_position / 8;
  Index product = 1;
  for (const Index size : sizes) {
    const bool is_small = (product | size) < (Index{1} << 28);
    require(is_small || size == 0 || product <= limit / size, call, "the sizes overflow: ", product,
            " x ", size);
    product *= size;
  }
  return product;
}

}  // namespace nadaraya::detail
