#include <nadaraya/views.hpp>
#include <unsupported/Eigen/CXX11/Tensor>
#include <version>

#include "tests/support/testing.hpp"

#ifdef __cpp_lib_mdspan
#include <mdspan>
#endif
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif

namespace tests {
namespace {

TEST(Views, AnEigenTensorIsViewedWhereItLiesInEitherOrder) {
  const auto check = [](auto tensor) {
    std::iota(tensor.data(), tensor.data() + tensor.size(), 0.0F);
    const nw::Heads<float> view = nw::as_heads(tensor);
    EXPECT_EQ(view.shape(), (nw::Axes{2, 3, 5, 7}));
    for (Index i = 0; i < 210; ++i)
      EXPECT_EQ(&view(i % 2, i % 3, i % 5, i % 7), &tensor(i % 2, i % 3, i % 5, i % 7));
    const float last = tensor(1, 2, 4, 5);
    const nw::Heads<const float> owner = nw::as_heads(std::move(tensor));
    EXPECT_NE(owner.owner(), nullptr);
    EXPECT_EQ(owner(1, 2, 4, 5), last);
  };
  check(Eigen::Tensor<float, 4>(2, 3, 5, 7));
  check(Eigen::Tensor<float, 4, Eigen::RowMajor>(2, 3, 5, 7));
  check(Eigen::TensorFixedSize<float, Eigen::Sizes<2, 3, 5, 7>>());
  EXPECT_REFUSED(nw::as_heads(Eigen::Tensor<float, 1>(3)), "2, 3 or 4 axes, but has 1");
  EXPECT_REFUSED(nw::as_heads(Eigen::Tensor<float, 5>(1, 1, 1, 1, 1)), "but has 5");
}

TEST(Views, ACallReadsAndWritesTensorMaps) {
  const Eigen::MatrixXf x = Random().matrix(9, 4);
  Matrix<float> out(9, 4);
  const auto in = nw::as_heads(Eigen::TensorMap<const Eigen::Tensor<float, 2>>(x.data(), 9, 4));
  nw::attention_into(
      nw::as_heads(Eigen::TensorMap<Eigen::Tensor<float, 3, Eigen::RowMajor>>(out.data(), 1, 9, 4)),
      in, in, in);
  EXPECT_EQ(in.data(), x.data());
  EXPECT_TRUE(near(out, nw::reference::attention(x, x, x)));
}

/// Three axes, of which the last runs backwards from the end of a row.
struct MirroredSpan {
  const double* numbers;
  bool strided = true;

  static constexpr std::size_t rank() { return 3; }
  [[nodiscard]] static int extent(std::size_t axis) { return std::array{2, 3, 4}[axis]; }
  [[nodiscard]] static int stride(std::size_t axis) { return std::array{12, 4, -1}[axis]; }
  [[nodiscard]] static auto mapping() {
    return [](int head, int token, int column) { return 12 * head + 4 * token + 3 - column; };
  }
  [[nodiscard]] const double* const& data_handle() const { return numbers; }
  [[nodiscard]] bool is_strided() const { return strided; }
};

TEST(Views, AnythingLikeAnMdspanKeepsItsLayout) {
  const std::array<double, 24> numbers{};
  const nw::Heads<const double> view = nw::as_heads(MirroredSpan{numbers.data()});
  EXPECT_EQ(view.shape(), (nw::Axes{1, 2, 3, 4}));
  EXPECT_EQ(&view(0, 1, 2, 1), &numbers[22]);
  EXPECT_REFUSED(nw::as_heads(MirroredSpan{numbers.data(), false}), "not strided");
}

#ifdef __cpp_lib_mdspan
TEST(Views, AStandardMdspanKeepsItsLayout) {
  std::array<float, 210> numbers{};
  const std::extents<int, 2, 3, 5, 7> extents;
  const auto check = [](const auto& span) {
    const nw::Heads<float> view = nw::as_heads(span);
    for (int i = 0; i < 210; ++i)
      EXPECT_EQ(&view(i % 2, i % 3, i % 5, i % 7), (&span[i % 2, i % 3, i % 5, i % 7]));
  };
  check(std::mdspan(numbers.data(), 2, 3, 5, 7));
  check(std::mdspan(numbers.data(), std::layout_left::mapping(extents)));
  check(
      std::mdspan(numbers.data(), std::layout_stride::mapping(extents, std::array{105, 7, 21, 1})));
  EXPECT_REFUSED(nw::as_heads(std::mdspan(numbers.data(), 5)), "but has 1");
}
#endif

#ifdef DLPACK_DLPACK_H_
TEST(Views, ADlTensorIsCheckedAndViewedWhereItLies) {
  std::array<float, 30> numbers{};
  std::array<std::int64_t, 5> shape{2, 3, 4, 1, 1};
  std::array<std::int64_t, 3> strides{1, 2, 6};
  const DLTensor tensor{numbers.data(), {kDLCPU, 0}, 3, {kDLFloat, 32, 1},
                        shape.data(),   nullptr,     8};
  const auto with = [&](const auto& change) {
    DLTensor changed = tensor;
    change(changed);
    return nw::as_heads<const float>(changed);
  };
  EXPECT_EQ(nw::as_heads<float>(tensor).shape(), (nw::Axes{1, 2, 3, 4}));
  EXPECT_EQ(&nw::as_heads<float>(tensor)(0, 1, 2, 1), &numbers[2 + 21]);
  EXPECT_EQ(&with([&](DLTensor& t) { t.strides = strides.data(); })(0, 1, 2, 1), &numbers[2 + 11]);
  EXPECT_REFUSED(with([](DLTensor& t) { t.device.device_type = kDLCUDA; }), "device type is 2");
  EXPECT_REFUSED(with([](DLTensor& t) { t.ndim = 5; }), "but has 5");
  EXPECT_REFUSED(with([](DLTensor& t) { t.dtype.lanes = 4; }), "but has 2, 32 and 4");
  EXPECT_REFUSED(with([](DLTensor& t) { t.byte_offset = 2; }), "not aligned");
  EXPECT_REFUSED(with([](DLTensor& t) { t.data = nullptr; }), "null pointer");
  EXPECT_REFUSED(nw::as_heads<double>(tensor), "code 2, 64 bits");
  EXPECT_REFUSED(nw::as_heads<std::int32_t>(tensor), "code 0, 32 bits");

  DLTensor narrow = tensor;
  narrow.dtype = {kDLBfloat, 16, 1};
  EXPECT_EQ(nw::as_heads<Eigen::bfloat16>(narrow).shape().dim, 4);
  EXPECT_REFUSED(nw::as_heads<Eigen::half>(narrow), "but has 4, 16 and 1");
}
#endif

}  // namespace
}  // namespace tests
