// Seeded data, and comparisons that say where they failed.
#pragma once

#include <functional>
#include <gtest/gtest.h>
#include <nadaraya/reference.hpp>
#include <random>

namespace tests {

namespace nw = nadaraya;
using nw::Index;
using nw::Matrix;

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double nan = std::numeric_limits<double>::quiet_NaN();

/// The error allowed to a sum in T, relative to 1 + |the right value|.
template <class T>
inline constexpr double tolerance = std::same_as<T, double> ? 1e-12 : 2e-5;

class Random {
 public:
  explicit Random(Index seed = 0) : bits_(static_cast<std::uint64_t>(seed)) {}

  /// From `low` to `high`, inclusive.
  Index integer(Index low, Index high) {
    return low + static_cast<Index>(bits_() % static_cast<std::uint64_t>(high - low + 1));
  }
  bool one_in(Index n) { return integer(1, n) == 1; }
  Index pick(std::initializer_list<Index> choices) {
    return choices.begin()[integer(0, std::ssize(choices) - 1)];
  }
  double uniform(double low, double high) {
    return low + (high - low) * static_cast<double>(bits_() >> 11U) * 0x1p-53;
  }

  template <class T = float>
  Matrix<T> matrix(Index rows, Index columns, double low = -1, double high = 1) {
    Matrix<T> out(rows, columns);
    for (Index i = 0; i < out.size(); ++i)
      out.data()[i] = nw::detail::convert<T>(uniform(low, high));
    return out;
  }

  template <class Option>
  std::optional<Option> maybe(const Option& option) {
    return one_in(3) ? std::optional(option) : std::nullopt;
  }

  std::mt19937_64& bits() { return bits_; }

 private:
  std::mt19937_64 bits_;
};

inline Matrix<double> column(std::initializer_list<double> numbers) {
  return Matrix<double>::Map(numbers.begin(), std::ssize(numbers), 1);
}

inline Matrix<double> row(std::initializer_list<double> numbers) {
  return column(numbers).transpose();
}

/// sin(rate), sin(2 rate) and so on, which the scripts of bench/checks make too.
inline Matrix<float> wave(double rate, Index rows, Index columns) {
  Matrix<float> out(rows, columns);
  for (Index i = 0; i < out.size(); ++i)
    out.data()[i] = static_cast<float>(std::sin(rate * static_cast<double>(i + 1)));
  return out;
}

std::vector<Index> positions_of(const auto& cache) {
  return {cache.held_slots().positions.begin(), cache.held_slots().positions.end()};
}

template <class M>
Matrix<double> wide(const M& matrix) {
  return matrix.template cast<double>();
}

/// NaN and the infinities have to match exactly.
inline testing::AssertionResult near_in_double(const Matrix<double>& got,
                                               const Matrix<double>& want, double allowed) {
  if (got.rows() != want.rows() || got.cols() != want.cols()) {
    return testing::AssertionFailure() << "the shape is " << got.rows() << " x " << got.cols()
                                       << ", not " << want.rows() << " x " << want.cols();
  }
  for (Index i = 0; i < want.size(); ++i) {
    const double a = got.data()[i];
    const double b = want.data()[i];
    if (std::isfinite(b) ? std::abs(a - b) <= allowed * (1 + std::abs(b))
                         : a == b || (std::isnan(a) && std::isnan(b)))
      continue;
    return testing::AssertionFailure()
           << "(" << i / want.cols() << ", " << i % want.cols() << ") is " << a << ", not " << b;
  }
  return testing::AssertionSuccess();
}

template <class Got, class Want>
testing::AssertionResult near(const Got& got, const Want& want,
                              double allowed = tolerance<typename Got::Scalar>) {
  return near_in_double(wide(got), wide(want), allowed);
}

template <class Got, class Want>
testing::AssertionResult same(const Got& got, const Want& want) {
  return near(got, want, 0);
}

/// For values that are written with 12 digits.
template <class Got>
testing::AssertionResult agrees(const Got& got, const Matrix<double>& want) {
  return near(got, want, 1e-11);
}

/// Whether the call throws an `Error` whose message holds the words.
template <class Error = std::invalid_argument>
testing::AssertionResult refuses(const std::function<void()>& call, const std::string& words) {
  try {
    call();
  } catch (const Error& error) {
    if (std::string(error.what()).find(words) != std::string::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the message is: " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

#define EXPECT_REFUSED(call, words) EXPECT_TRUE(tests::refuses([&] { (void)(call); }, words))

/// Attention against its reference.
template <class... Arguments>
testing::AssertionResult matches_reference(const Arguments&... arguments) {
  return near(nw::attention(arguments...), nw::reference::attention(arguments...));
}

}  // namespace tests
