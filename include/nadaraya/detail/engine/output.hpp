// From a block's running sums to the results of a call:  out = values / (total + e^(sink - m)).
#pragma once

#include "nadaraya/core/partial.hpp"
#include "nadaraya/detail/engine/params.hpp"
#include "nadaraya/detail/engine/running_sums.hpp"

namespace nadaraya::detail {

/// A row's normalised weight is e^(score - shift) / divisor, or for plain weights score / divisor.
template <class T>
struct Normalizer {
  T shift;
  T divisor;
  bool is_empty;
};

/// Where the results go. Each may be missing.
template <class T>
struct Results {
  AnyView out;
  void (*unpack)(const Quotients<T>&, Index, Index, const StoredRows&) = nullptr;
  AnyView log_weights;
  Normalizer<T>* normalizers = nullptr;  // by `row_index`

  template <class S>
  void write_to(const Heads<S>& view) {
    out = view;
    unpack = detail::unpack<T, S>;
  }
};

template <class T>
class Output {
 public:
  Output(const Params<T>& params, const Results<T>& results) : params_(params), results_(results) {}

  /// Turns each total into what its row is divided by, and writes the results.
  void finish(const Block& block, const RunningSums<T>& sums) const {
    const Shape& shape = params_.shape;
    const Index batch = block.sequence->batch;
    const Index group = shape.group();
    const Index rows = block.queries.size() * group;
    const bool plain = params_.normalization.divides && params_.normalization.sinks == nullptr &&
                       results_.log_weights.empty() && results_.normalizers == nullptr;
    for (Index row = 0; row < rows; ++row) {
      if (plain && sums.total[row] != 0) continue;
      finish_row(sums.from(row), *block.sequence, block.kv_head * group + row % group,
                 block.queries.begin + row / group);
    }
    for (Index i = 0; i < group && results_.unpack != nullptr; ++i) {
      results_.unpack({sums.values + i * sums.stride, group * sums.stride, sums.total + i, group},
                      block.queries.size(), shape.value_dim,
                      rows_of(results_.out, batch, block.kv_head * group + i, block.queries.begin));
    }
  }

 private:
  void finish_row(const RunningSums<T>& sums, const Sequence& sequence, Index head,
                  Index query) const {
    const Normalization& rule = params_.normalization;
    const Index width = params_.shape.value_dim;
    const double sink = rule.sinks != nullptr && rule.divides ? for_item(*rule.sinks, head)
                                                              : minus_infinity<double>();
    const double running_max = *sums.running_max;
    const double total = *sums.total;
    if (!results_.log_weights.empty()) {
      results_.log_weights.set(
          sequence.batch, head, query, 0,
          log_add(total == 0 ? minus_infinity<double>() : running_max + std::log(total), sink));
    }
    Normalizer<T> normalizer{0, 1, total == 0 && is_minus_infinity(sink)};
    if (normalizer.is_empty) {
      std::fill_n(sums.values, width, static_cast<T>(rule.fill));
    } else if (!rule.divides) {
      const double scale = std::exp(running_max);
      for (Index column = 0; column < width; ++column)
        sums.values[column] = static_cast<T>(sums.values[column] * scale);
    } else if (total != 0 || !params_.is_logarithmic()) {
      const double divisor = total + (is_minus_infinity(sink) ? 0 : std::exp(sink - running_max));
      normalizer = {*sums.running_max, divisor == 0 && total == 0 ? 1 : static_cast<T>(divisor),
                    false};
    } else {
      normalizer.shift = static_cast<T>(sink);  // the sink is the whole total
    }
    *sums.total = normalizer.divisor;
    if (results_.normalizers != nullptr)
      results_.normalizers[row_index(params_.shape, sequence, query, head)] = normalizer;
  }

  const Params<T>& params_;
  const Results<T>& results_;
};

}  // namespace nadaraya::detail
