// The same calls in plain loops that read like the formula, always in double. They are slow, and
// are there to check the engine against. Executors and workspaces are accepted and not used.
#pragma once

#include <vector>

#include "nadaraya/attention.hpp"

namespace nadaraya {
namespace detail {

template <class T>
using PlainRow = Eigen::RowVectorX<DoubleFor<T>>;

/// The kernel's log weight if it gives one, else its weight. `query` and `key` count through the
/// whole batch.
template <class T, class K>
double plain_score(const K& kernel, Shape shape, const PlainRow<T>& q, const PlainRow<T>& k,
                   Index query, Index key) {
  if constexpr (HasLogFeatures<K>) {
    Matrix<T> left = q.template cast<T>();
    Matrix<T> right = k.template cast<T>();
    apply_maps(log_features(kernel), shape, left, right);
    double sum = minus_infinity<double>();
    for (Index c = 0; c < left.size(); ++c) sum = log_add(sum, double{left(0, c)} + right(0, c));
    return sum;
  } else if constexpr (HasGeometry<K, Mapped>) {
    Matrix<T> left = q.template cast<T>();
    Matrix<T> right = k.template cast<T>();
    apply_maps(kernel, shape, left, right);
    return plain_score<T>(kernel.inner(), shape, left.template cast<double>(),
                          right.template cast<double>(), query, key);
  } else if constexpr (HasGeometry<K, Combination>) {
    return combined<T>(kernel, plain_score<T>(kernel.left, shape, q, k, query, key),
                       plain_score<T>(kernel.right, shape, q, k, query, key));
  } else if constexpr (HasGeometry<K, Pairwise>) {
    const Eigen::Matrix<T, 1, Eigen::Dynamic> left = q.template cast<T>();
    const Eigen::Matrix<T, 1, Eigen::Dynamic> right = k.template cast<T>();
    return static_cast<double>(profile<T>(kernel, RowView<T>(left.data(), left.size()),
                                          RowView<T>(right.data(), right.size())));
  } else {
    [[maybe_unused]] const double scale = dot_scale(kernel, q.size());
    double measure = 0;
    for (Index c = 0; c < q.size(); ++c) {
      if constexpr (HasGeometry<K, Dot>) {
        measure += q[c] * k[c] * scale;
      } else if constexpr (HasGeometry<K, SquaredDistance>) {
        measure += std::pow((q[c] - k[c]) / unit_at(bandwidth_of(kernel), query, c, key), 2);
      } else if constexpr (HasGeometry<K, Additive>) {
        measure += kernel.term(q[c], k[c], c);
      }
    }
    return is_nan(measure) ? measure : static_cast<double>(profile<T>(kernel, measure));
  }
}

/// A weight as factor * e^log, which can be tiny, huge or negative.
struct PlainWeight {
  double factor = 1;
  double log = 0;

  [[nodiscard]] bool is_zero() const { return factor == 0 || is_minus_infinity(log); }
};

/// A call's options, each kind in a list. It is a visitor of them.
template <class T>
class PlainOptions {
 public:
  // The first of each.
  const Segments* segments = nullptr;
  const KeyLengths* key_lengths = nullptr;
  const QueryLengths* query_lengths = nullptr;
  const QueryOffset* offset = nullptr;
  const QueryPositions* positions = nullptr;
  const TreeMask* tree = nullptr;

  NADARAYA_ONCE ~PlainOptions() = default;

  template <class X>
  NADARAYA_ONCE void operator()(const X& option) {
    if constexpr (std::same_as<X, Segments>) keep_first(segments, option);
    if constexpr (std::same_as<X, KeyLengths>) keep_first(key_lengths, option);
    if constexpr (std::same_as<X, QueryLengths>) keep_first(query_lengths, option);
    if constexpr (std::same_as<X, QueryOffset>) keep_first(offset, option);
    if constexpr (std::same_as<X, QueryPositions>) keep_first(positions, option);
    if constexpr (std::same_as<X, TreeMask>) keep_first(tree, option);
    // The lengths come first, so that no other mask is asked about padding.
    constexpr int order = OneOf<X, KeyLengths, QueryLengths> ? 0
                          : Mask<X>                          ? 1
                          : NamesGeometry<X>                 ? 2
                                                             : 3;
    if constexpr (Mask<X> || NamesGeometry<X> || Modifier<X, T>)
      steps_[order].push_back({&option, apply<X>});
  }

  /// The masks, then the kernel, and then the modifiers in their order.
  [[nodiscard]] PlainWeight weigh(const Shape& shape, const IndexedAt& at, const PlainRow<T>& q,
                                  const PlainRow<T>& k) const {
    PlainWeight weight;
    for (const std::vector<Step>& steps : steps_) {
      for (const Step& step : steps) {
        if (!weight.is_zero()) step.apply(step.option, shape, at, q, k, weight);
      }
    }
    return weight;
  }

 private:
  template <class X>
  static void keep_first(const X*& found, const X& option) {
    if (found == nullptr) found = &option;
  }

  template <class X>
  static void apply(const void* self, [[maybe_unused]] const Shape& shape, const IndexedAt& at,
                    [[maybe_unused]] const PlainRow<T>& q, [[maybe_unused]] const PlainRow<T>& k,
                    PlainWeight& weight) {
    const X& option = *static_cast<const X*>(self);
    if constexpr (Mask<X>) {
      if (!option.visible(at)) weight = {0, 0};
    } else if constexpr (NamesGeometry<X>) {
      (gives_logs<X, T> ? weight.log : weight.factor) =
          plain_score<T>(option, shape, q, k, at.batch * shape.queries + at.row,
                         at.batch * shape.keys + at.column);
    } else if constexpr (BiasTable<X>) {
      const double bias = option.bias_at(at);
      weight = {1, is_minus_infinity(bias) ? bias : std::log(weight.factor) + weight.log + bias};
    } else {
      const ScoreAt<double> where{at.batch, at.head, static_cast<double>(at.query),
                                  static_cast<double>(at.key)};
      const double score = std::log(weight.factor) + weight.log;
      weight = {1,
                static_cast<double>(for_head(option, at.head, shape.heads).modify(score, where))};
    }
  }

  struct Step {
    const void* option;
    void (*apply)(const void*, const Shape&, const IndexedAt&, const PlainRow<T>&,
                  const PlainRow<T>&, PlainWeight&);
  };

  std::vector<Step> steps_[4];
};

/// Some tokens of one head.
template <class T>
std::vector<PlainRow<T>> plain_rows(const AnyView& view, Index batch, Index head, Span tokens) {
  std::vector<PlainRow<T>> rows;
  for (Index token = tokens.begin; token < tokens.end; ++token) {
    PlainRow<T>& row = rows.emplace_back(view.shape.dim);
    for (Index c = 0; c < row.size(); ++c) row[c] = view.get(batch, head, token, c);
  }
  return rows;
}

/// Queries and keys that meet.
struct PlainSequence {
  Index batch;
  Span queries;
  Span keys;
  Span used_queries;
  Span used_keys;
  Index item = 0;  // as dropout counts them
  std::vector<Index> query_positions = {};
  std::vector<Index> key_positions = {};
};

/// The entry of a list that belongs to a query.
inline Index entry_for(const NumberList<Index>& list, const Shape& shape, Index batch,
                       Index query) {
  return list[(list.size() == shape.queries ? 0 : batch * shape.queries) + query];
}

/// Puts each node of a tree as far after the first as it has ancestors.
NADARAYA_LAZY
void place_plainly(const TreeMask& tree, const Shape& shape, PlainSequence& sequence) {
  const Index root = sequence.used_keys.size() - sequence.used_queries.size();
  const auto parent = [&](Index node) {
    return entry_for(tree, shape, sequence.batch, sequence.queries.begin + node);
  };
  for (Index node = 0; node < sequence.used_queries.size() && root >= 0; ++node) {
    Index position = root;
    for (Index above = parent(node); above >= 0; above = parent(above)) ++position;
    sequence.query_positions.begin()[node] = sequence.key_positions.begin()[root + node] = position;
  }
}

/// The sequences of a call, worked out from the manual's rules and with none of the engine's code.
/// Padding stays in them, and its masks hide it.
template <class T>
std::vector<PlainSequence> plain_sequences(const Shape& shape, const PlainOptions<T>& options) {
  const KeyLengths* const key_lengths = options.key_lengths;
  const QueryLengths* const query_lengths = options.query_lengths;
  const Segments cuts = options.segments != nullptr
                            ? *options.segments
                            : Segments{{Index{0}, shape.queries}, {Index{0}, shape.keys}};
  const NumberList<Index>& key_cuts = cuts.keys.size() > 0 ? cuts.keys : cuts.queries;

  std::vector<PlainSequence> sequences;
  for (Index batch = 0; batch < shape.batch; ++batch) {
    for (Index i = 0; i + 1 < cuts.queries.size(); ++i) {
      const Span queries{cuts.queries[i], cuts.queries[i + 1]};
      const Span keys{key_cuts[i], key_cuts[i + 1]};
      const auto in_use = [&](Span tokens, const auto& lengths) {
        return lengths ? intersect(tokens, {0, (*lengths)[batch]}) : tokens;
      };
      PlainSequence sequence{batch, queries, keys, in_use(queries, query_lengths),
                             in_use(keys, key_lengths)};
      sequence.item = batch * (cuts.queries.size() - 1) + i;
      // The last query meets the last key. With both kinds of lengths, those are the last in use.
      Index first = key_lengths && query_lengths
                        ? sequence.used_keys.size() - sequence.used_queries.size()
                        : keys.size() - queries.size();
      if (options.offset) first = for_item(*options.offset, batch);
      for (Index j = 0; j < queries.size(); ++j) sequence.query_positions.push_back(first + j);
      for (Index j = 0; j < keys.size(); ++j) sequence.key_positions.push_back(j);
      if (options.tree) place_plainly(*options.tree, shape, sequence);
      for (Index j = 0; options.positions && j < queries.size(); ++j)
        sequence.query_positions.begin()[j] =
            entry_for(*options.positions, shape, batch, queries.begin + j);
      sequences.push_back(std::move(sequence));
    }
  }
  return sequences;
}

/// Turns a query's weights into their shares of the total. Returns false if there is no weight at
/// all.
NADARAYA_LAZY
bool normalize_plainly(std::vector<PlainWeight>& weights, const Normalization& rule, Index head) {
  const bool has_sink =
      rule.divides && rule.sinks != nullptr && !is_minus_infinity(for_item(*rule.sinks, head));
  if (!has_sink &&
      std::all_of(weights.begin(), weights.end(), [](const PlainWeight& w) { return w.is_zero(); }))
    return false;
  if (!rule.divides) return true;

  double largest = has_sink ? for_item(*rule.sinks, head) : std::numeric_limits<double>::lowest();
  for (const PlainWeight& w : weights) largest = w.is_zero() ? largest : std::max(largest, w.log);
  double total = has_sink ? std::exp(for_item(*rule.sinks, head) - largest) : 0;
  for (const PlainWeight& w : weights)
    total += w.is_zero() ? 0 : w.factor * std::exp(w.log - largest);
  for (PlainWeight& w : weights)
    w = w.is_zero() ? w : PlainWeight{w.factor / total, w.log - largest};
  return total != 0;
}

template <class T>
Matrix<DoubleFor<T>> sum_plainly(const Shape& shape, const Settings& settings,
                                 const Normalization& rule, const PlainOptions<T>& options,
                                 const AnyView& queries, const AnyView& keys,
                                 const AnyView& values) {
  const AnyView totals =
      settings.key_totals != nullptr ? target_of(*settings.key_totals) : AnyView();
  Matrix<DoubleFor<T>> key_totals =
      Matrix<DoubleFor<T>>::Zero(shape.batch * shape.keys, std::max<Index>(1, totals.shape.dim));
  Matrix<DoubleFor<T>> out = Matrix<DoubleFor<T>>::Constant(
      shape.batch * shape.queries, shape.heads * shape.value_dim, rule.fill);

  for (const PlainSequence& sequence : plain_sequences(shape, options)) {
    const Index batch = sequence.batch;
    for (Index head = 0; head < shape.heads; ++head) {
      const Index kv_head = head / shape.group();
      const auto q = plain_rows<T>(queries, batch, head, sequence.queries);
      const auto k = plain_rows<T>(keys, batch, kv_head, sequence.keys);
      const auto v = plain_rows<T>(values, batch, kv_head, sequence.keys);
      // i and j count from the start of the sequence.
      const auto pair_at = [&](std::size_t i, std::size_t j) -> IndexedAt {
        const Index row = sequence.queries.begin + static_cast<Index>(i);
        const At at{batch, head, sequence.query_positions[i], sequence.key_positions[j]};
        return {at,
                row,
                sequence.keys.begin + static_cast<Index>(j),
                batch * shape.queries + row,
                sequence.used_queries,
                sequence.used_keys,
                shape.heads};
      };
      const auto weights_of = [&](std::size_t i) {
        std::vector<PlainWeight> weights(k.size());
        for (std::size_t j = 0; j < k.size(); ++j)
          weights[j] = options.weigh(shape, pair_at(i, j), q[i], k[j]);
        return weights;
      };
      // log sum_i w_ij for each key j, if the weights are divided by that sum.
      std::vector<double> column_logs(settings.over_queries != nullptr ? k.size() : 0,
                                      minus_infinity<double>());
      for (std::size_t i = 0; i < q.size() && !column_logs.empty(); ++i) {
        const std::vector<PlainWeight> w = weights_of(i);
        for (std::size_t j = 0; j < k.size(); ++j)
          column_logs[j] = log_add(column_logs[j], std::log(w[j].factor) + w[j].log);
      }
      for (std::size_t i = 0; i < q.size(); ++i) {
        std::vector<PlainWeight> weights = weights_of(i);
        for (std::size_t j = 0; j < column_logs.size(); ++j)
          weights[j].log -= weights[j].is_zero() ? 0 : column_logs[j];
        if (!normalize_plainly(weights, rule, head)) continue;

        const Index row = batch * shape.queries + sequence.queries.begin + static_cast<Index>(i);
        auto sum = out.row(row).segment(head * shape.value_dim, shape.value_dim);
        sum.setZero();
        for (std::size_t j = 0; j < k.size(); ++j) {
          const PlainWeight& w = weights[j];
          if (w.is_zero()) continue;
          const IndexedAt at = pair_at(i, j);
          double weight = w.factor * std::exp(w.log);
          if (const Dropout* const dropout = settings.dropout) {
            // A total that is NaN shows even if every weight is dropped.
            if (!(rule.divides && is_nan(w.factor)) &&
                DropoutHash::drops(*dropout, sequence.item, head, at.query, at.key))
              continue;
            weight /= 1 - dropout->rate;
          }
          sum += weight * v[j];
          key_totals(batch * shape.keys + at.column, head * key_totals.cols() / shape.heads) +=
              weight;
        }
      }
    }
  }
  for (Index i = 0; i < totals.shape.tokens * totals.shape.dim; ++i)
    totals.set(0, 0, i / totals.shape.dim, i % totals.shape.dim, key_totals.data()[i]);
  return out;
}

template <class Query, class Keys, class T>
NADARAYA_ONCE Matrix<Query> smooth_plainly(const char* name, Function function,
                                           const Heads<const Query>& queries, const Keys& data,
                                           const PlainOptions<T>& options,
                                           std::initializer_list<AnyOption<T>> to_check) {
  check_source(name, data);
  const Shape shape = shape_of_call(name, queries.shape(), data);
  // The errors are the engine's, and so is the check that finds them.
  const Settings settings(shape, AnyOptions<T>(to_check.begin(), to_check.size()));
  WorkspaceLoan memory(name, nullptr);
  settings.sequences(data, memory);
  return sum_plainly(shape, settings, settings.normalization(function), options, queries, data.keys,
                     data.values)
      .unaryExpr([](double x) { return convert<Query>(x); });
}

template <Function function, class Query, class Keys, class... Options>
Matrix<Query> plain_result(const char* name, const Heads<const Query>& queries, const Keys& keys,
                           Options&&... options) {
  if constexpr (Rules<function, Query, Keys, Options...>::hold) {
    static_assert(Real<KeyStorageOf<Keys>> && Real<ValueStorageOf<Keys>>,
                  "nadaraya: the reference takes plain numbers, not quantised blocks");
    using T = SumType<Query>;
    return [&](auto&&... ready) {
      PlainOptions<T> plain;
      for_each_option(plain, ready...);
      return smooth_plainly(name, function, queries, keys, plain,
                            {any_option<T, KernelUse::unbound, void>(ready)...});
    }(prepared(options)...);
  } else {
    Rules<function, Query, Keys, Options...>::explain();
    return {};
  }
}

}  // namespace detail

namespace reference {

/// What `nadaraya::smooth` computes, with the same arguments and errors.
template <detail::Data Q, detail::Data K, detail::Data V, class... Options>
Matrix<detail::ScalarOf<Q>> smooth(const Q& queries, const K& keys, const V& values,
                                   Options&&... kernel_and_options) {
  return detail::plain_result<detail::Function::smooth>(
      "reference::smooth", detail::const_view_of(queries), detail::view_keys(keys, values),
      kernel_and_options...);
}

/// What `nadaraya::attention` computes, with the same arguments and errors.
template <detail::Data Q, detail::Data K, detail::Data V, class... Options>
Matrix<detail::ScalarOf<Q>> attention(const Q& queries, const K& keys, const V& values,
                                      Options&&... options) {
  return detail::plain_result<detail::Function::attention>(
      "reference::attention", detail::const_view_of(queries), detail::view_keys(keys, values),
      detail::default_kernel(options...), options...);
}

}  // namespace reference
}  // namespace nadaraya
