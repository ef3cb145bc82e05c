// The linear map of a layer, on borrowed weights.
#pragma once

#include "nadaraya/detail/affine.hpp"
#include "nadaraya/detail/backward/arrays.hpp"
#include "nadaraya/transformer/detail/layer_memory.hpp"

namespace nadaraya {

/// The gradients of a `Projection`.
template <class T>
struct ProjectionGradients {
  Matrix<T> input;         ///< tokens x inputs
  Matrix<T> weight;        ///< outputs x inputs
  Eigen::VectorX<T> bias;  ///< empty if there is none
};

/// x -> x weight^T + bias, for x of T. The weight is outputs x inputs, as PyTorch's `Linear` has
/// it; for one of inputs x outputs, as GPT-2's, pass `weight.transpose()`. For float it may have 16
/// bits. Lvalues, blocks, transposes and maps are borrowed, and temporary matrices are owned. So
/// the transpose of a temporary needs `.eval()`.
template <std::floating_point T = float>
class Projection {
 public:
  /// An absent projection, with no inputs and no outputs.
  Projection() noexcept = default;  // see RmsNorm

  /// Throws unless the bias is empty, or has a number for each output.
  template <detail::Dense M>
  Projection(M&& weight, NumberList<double> bias = {}) : bias_(std::move(bias)) {
    using S = detail::ScalarOf<M>;
    static_assert(
        detail::Real<S> && std::same_as<detail::SumType<S>, T>,
        "nadaraya: weights are double for a layer of double, and else float, half or bfloat16");
    set_weight(detail::const_view_of(std::forward<M>(weight)));
    detail::require(bias_.size() == 0 || bias_.size() == outputs(), "Projection",
                    "the bias needs a number for each of the ", outputs(), " outputs, but has ",
                    bias_.size());
  }

  /// The width of an input row.
  [[nodiscard]] Index inputs() const { return map_.inputs; }
  /// The width of an output row.
  [[nodiscard]] Index outputs() const { return map_.outputs; }
  /// Whether it adds a bias.
  [[nodiscard]] bool has_bias() const { return bias_.size() > 0; }

  /// tokens x inputs -> tokens x outputs. Throws if the width is wrong.
  template <detail::Dense X, detail::ExecutorOption... E>
  Matrix<T> operator()(const X& x, E&&... executor) const {
    Matrix<T> out(x.rows(), outputs());
    forward_into(out, x, executor...);
    return out;
  }

  /// The same into a matrix, block or map of that shape, which may overlap x. The options are an
  /// executor and a `Workspace`, with which it allocates nothing.
  template <detail::Dense Out, detail::Dense X, class... Options>
  void forward_into(Out&& out, const X& x, Options&&... options) const {
    using Takes = detail::Takes<Workspace, detail::AnyExecutor>;
    static_assert(detail::is_valid_option<Takes::Mistaken<Options...>>,
                  "nadaraya: a Projection takes an executor and a Workspace, each once");
    detail::LayerMemory<T> memory("Projection", options...);
    const auto rows = memory.input(x).rows;
    project_into(*this, memory.output(out, x.rows(), outputs()), rows, memory);
  }

  /// The same as `nadaraya::backward(*this, gradient, x)`.
  template <detail::Dense G, detail::Dense X, detail::ExecutorOption... E>
  [[nodiscard]] ProjectionGradients<T> backward(const G& gradient, const X& x,
                                                E&&... executor) const {
    const Matrix<T>& g =
        detail::checked_input<T>(backward_call, "the gradient", gradient, outputs());
    return differentiate(g, detail::checked_input<T>(backward_call, "the input", x, inputs()),
                         detail::executor_among(executor...));
  }

 private:
  static constexpr const char* backward_call = "Projection::backward";

  template <class S>
  void set_weight(const Heads<const S>& view) {
    map_ = {detail::rows_of(view, 0, 0, 0), view.shape().tokens, view.shape().dim,
            &detail::decoder_of<T, S>};
    owner_ = view.owner();
  }

  NADARAYA_ONCE ProjectionGradients<T> differentiate(const Matrix<T>& g, Matrix<T> x,
                                                     const detail::AnyExecutor& executor) const {
    using Wide = detail::DoubleFor<T>;
    detail::require(g.rows() == x.rows(), backward_call, "the gradient needs the input's ",
                    x.rows(), " rows, but has ", g.rows());
    detail::clear_rows_without_gradient(x, g);
    detail::LayerMemory<T> memory(backward_call, executor);
    ProjectionGradients<T> result;
    result.input = project_to_matrix(slice(*this, {0, outputs()}, true), memory.input(g), memory);
    // g^T x over some of the rows.
    const auto of_weight = [&](Index first, Index count) {
      const auto transposed = [&](const Matrix<T>& m) {
        return Heads<const T>(m.data() + first * m.cols(), {1, 1, m.cols(), count},
                              {0, 0, 1, m.cols()});
      };
      Projection by_x;
      by_x.set_weight(transposed(x));
      return project_to_matrix(by_x, memory.input(transposed(g)), memory);
    };
    // A long sum in float loses digits, so it is added up in double, piece by piece. A thin product
    // needs shorter pieces, because it adds its terms one at a time and others add hundreds.
    const Index piece = std::min(inputs(), outputs()) <= 8 ? 256 : 16384;
    if (g.rows() <= piece) {
      result.weight = of_weight(0, g.rows());
    } else {
      Matrix<Wide> sums = Matrix<Wide>::Zero(outputs(), inputs());
      for (Index first = 0; first < g.rows(); first += piece)
        detail::add_array(sums.data(), of_weight(first, std::min(piece, g.rows() - first)).data(),
                          sums.size());
      result.weight = sums.template cast<T>();
    }
    if (has_bias()) {
      Eigen::VectorX<Wide> sums = Eigen::VectorX<Wide>::Zero(outputs());
      for (Index row = 0; row < g.rows(); ++row)
        detail::add_array(sums.data(), &g(row, 0), outputs());
      result.bias = sums.template cast<T>();
    }
    return result;
  }

  /// Here and below, x is a `RowsIn`. `out` is row-major, and must not overlap x.
  template <class X>
  void run(T* out, Index stride, const X& x, detail::LayerMemory<T>& memory) const {
    detail::require_columns(memory.call, "the input", x, inputs());
    if (x.rows() == 0 || outputs() == 0) return;
    detail::Affine<T> map = map_;
    if (has_bias()) map.bias = &bias_;
    map.apply(x.data(), x.rowStride(), x.rows(), out, stride, memory.executor, memory.workspace,
              detail::LayerUse::projection);
  }

  /// Projects into a buffer of a layer's scratch memory.
  template <class X>
  friend detail::RowsIn<T> project(const Projection& self, const X& x, detail::LayerUse use,
                                   detail::LayerMemory<T>& memory) {
    detail::RowsIn<T> out = memory.rows(use, x.rows(), self.outputs());
    self.run(out.data(), out.cols(), x, memory);
    return out;
  }

  friend Matrix<T> project_to_matrix(const Projection& self, const detail::LayerInput<T>& x,
                                     detail::LayerMemory<T>& memory) {
    Matrix<T> out(x.rows.rows(), self.outputs());
    self.run(out.data(), out.cols(), x.rows, memory);
    return out;
  }

  /// Projects into any view of one head. If that is not row-major, or may overlap what is read,
  /// the result goes through the buffer `LayerUse::other`.
  template <class X>
  friend void project_into(const Projection& self, const Heads<T>& out, const X& x,
                           detail::LayerMemory<T>& memory) {
    const detail::Footprint place = detail::footprint_of(out);
    const detail::StoredRows& w = self.map_.weight;
    const detail::Footprint weights =
        detail::footprint_of(w.data, {1, 1, self.outputs(), self.inputs()},
                             {0, 0, w.row_stride, w.column_stride}, w.element_bytes);
    if (out.strides().dim == 1 &&
        !may_overlap(place, detail::footprint_of(detail::const_view_of(x))) &&
        !may_overlap(place, weights) && !may_overlap(place, footprint_of(self.bias_)))
      return self.run(out.data(), out.strides().tokens, x, memory);
    detail::copy_to_view(project(self, x, detail::LayerUse::other, memory), out);
  }

  /// The projection to some of the outputs, or the transpose of that, with no bias.
  friend Projection slice(const Projection& self, Span outputs, bool transposed) {
    Projection part = self;
    part.bias_ = {};
    part.map_.weight = self.map_.weight.from_row(outputs.begin);
    part.map_.outputs = outputs.size();
    if (transposed) {
      part.map_.weight = part.map_.weight.transposed();
      std::swap(part.map_.inputs, part.map_.outputs);
    }
    return part;
  }

  detail::Affine<T> map_;
  NumberList<double> bias_;
  std::shared_ptr<const void> owner_;
};

/// From the gradient of `projection(x)`. A row whose gradient is 0 adds nothing, whatever it holds.
/// Throws if a shape is wrong.
template <class T, detail::Dense G, detail::Dense X, detail::ExecutorOption... E>
ProjectionGradients<T> backward(const Projection<T>& projection, const G& output_gradient,
                                const X& x, E&&... executor) {
  return projection.backward(output_gradient, x, executor...);
}

}  // namespace nadaraya
