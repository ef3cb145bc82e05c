// The linear map of a layer, on borrowed weights.
#pragma once

#include "nadaraya/detail/affine.hpp"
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
  /// One that is absent.
  Projection() noexcept = default;  // see RmsNorm

  /// Throws unless the bias is empty, or has a number for each output.
  template <detail::Dense M>
  Projection(M&& weight, NumberList<double> bias = {}) : bias_(std::move(bias)) {
    using S = detail::ScalarOf<M>;
    static_assert(
        detail::Real<S> && std::same_as<detail::SumType<S>, T>,
        "nadaraya: weights are double for a layer of double, and else float, half or bfloat16");
    const auto view = detail::const_view_of(std::forward<M>(weight));
    map_ = {detail::rows_of(view, 0, 0, 0), view.shape().tokens, view.shape().dim,
            &detail::decoder_of<T, S>};
    owner_ = view.owner();
    detail::require(bias_.size() == 0 || bias_.size() == outputs(), "Projection",
                    "the bias needs a number for each of the ", outputs(), " outputs, but has ",
                    bias_.size());
  }

  /// The width of a row before it.
  [[nodiscard]] Index inputs() const { return map_.inputs; }
  /// The width after it.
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
    const auto rows = memory.input(x, inputs());
    memory.check_output(out, x.rows(), outputs());
    project_into(*this, out, rows, memory);
  }

  /// The same as `nadaraya::backward(*this, gradient, x)`.
  template <detail::Dense G, detail::Dense X, detail::ExecutorOption... E>
  [[nodiscard]] ProjectionGradients<T> backward(const G& gradient, const X& x,
                                                E&&... executor) const {
    const char* const call = "Projection::backward";
    const Matrix<T> g = detail::checked_input<T>(call, "the gradient", gradient, outputs());
    Matrix<T> rows = detail::checked_input<T>(call, "the input", x, inputs());
    detail::require(g.rows() == rows.rows(), call, "the gradient needs the input's ", rows.rows(),
                    " rows, but has ", g.rows());
    for (Index row = 0; row < g.rows(); ++row) {
      if ((g.row(row).array() == 0).all()) rows.row(row).setZero();
    }
    ProjectionGradients<T> result{slice(*this, {0, outputs()}, true)(g, executor...), {}, {}};
    const auto of_weight = [&](Index first, Index count) {
      return Projection(rows.middleRows(first, count).transpose())(
          g.middleRows(first, count).transpose(), executor...);
    };
    // The sums over many rows go piece by piece into doubles. A thin product adds its terms one
    // by one, and any other some hundreds at a time.
    const Index piece = std::min(inputs(), outputs()) <= 8 ? 256 : 16384;
    if (g.rows() <= piece) {
      result.weight = of_weight(0, g.rows());
    } else {
      Matrix<detail::DoubleFor<T>> sums = Matrix<detail::DoubleFor<T>>::Zero(outputs(), inputs());
      for (Index first = 0; first < g.rows(); first += piece)
        sums += of_weight(first, std::min(piece, g.rows() - first)).template cast<double>();
      result.weight = sums.template cast<T>();
    }
    if (has_bias()) {
      using Wide = Eigen::VectorX<detail::DoubleFor<T>>;
      Wide sums = Wide::Zero(outputs());
      for (Index row = 0; row < g.rows(); ++row)
        sums += g.row(row).transpose().template cast<double>();
      result.bias = sums.template cast<T>();
    }
    return result;
  }

 private:
  /// The rows of both are contiguous, and the two do not overlap.
  template <class Out, class X>
  void run(Out& out, const X& x, detail::LayerMemory<T>& memory) const {
    if (out.size() == 0) return;
    detail::Affine<T> map = map_;
    if (has_bias()) map.bias = &bias_;
    map.apply(x.data(), x.rowStride(), x.rows(), out.data(), out.rowStride(), memory.executor,
              memory.workspace, detail::LayerUse::projection);
  }

  /// Into a layer's scratch memory. The rows of x are contiguous.
  template <class X>
  friend detail::RowsIn<T> project(const Projection& self, const X& x, detail::LayerUse use,
                                   detail::LayerMemory<T>& memory) {
    detail::RowsIn<T> out = memory.rows(use, x.rows(), self.outputs());
    self.run(out, x, memory);
    return out;
  }

  /// Into any output. It goes through `LayerUse::other` where it has to.
  template <class Out, class X>
  friend void project_into(const Projection& self, Out&& out, const X& x,
                           detail::LayerMemory<T>& memory) {
    const detail::Footprint place = footprint_of(detail::AnyView(detail::view_of(out)));
    const detail::StoredRows& w = self.map_.weight;
    const detail::Footprint weights =
        detail::footprint_of(w.data, {1, 1, self.outputs(), self.inputs()},
                             {0, 0, w.row_stride, w.column_stride}, w.element_bytes);
    if (out.colStride() == 1 &&
        !may_overlap(place, detail::footprint_of(detail::const_view_of(x))) &&
        !may_overlap(place, weights) && !may_overlap(place, footprint_of(self.bias_)))
      return self.run(out, x, memory);
    out.matrix() = project(self, x, detail::LayerUse::other, memory);
  }

  /// Some of the outputs alone, or the transpose of that, with no bias.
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
