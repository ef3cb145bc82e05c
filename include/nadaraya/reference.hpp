// The same calls in plain loops that read like the formula, always in double. They are slow, and
// are there to check the engine against. Executors and workspaces are accepted and not used.
#pragma once

#include <vector>

#include "nadaraya/attention.hpp"

namespace nadaraya {
namespace detail {

template <class T>
using PlainRow = Eigen::RowVectorX<DoubleFor<T>>;

/// The kernel's log weight if it gives one, else its weight. `query` is a row of the batch *
/// queries.
template <class T, class K>
double plain_score(const K& kernel, Shape shape, const PlainRow<T>& q, const PlainRow<T>& k,
                   Index query) {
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
                          right.template cast<double>(), query);
  } else if constexpr (HasGeometry<K, Combination>) {
    return combined<T>(kernel, plain_score<T>(kernel.left, shape, q, k, query),
                       plain_score<T>(kernel.right, shape, q, k, query));
  } else if constexpr (HasGeometry<K, Pairwise>) {
    const Eigen::Matrix<T, 1, Eigen::Dynamic> left = q.template cast<T>();
    const Eigen::Matrix<T, 1, Eigen::Dynamic> right = k.template cast<T>();
    return static_cast<double>(profile<T>(kernel, RowView<T>(left.data(), left.size()),
                                          RowView<T>(right.data(), right.size())));
  } else {
    double measure = 0;
    for (Index c = 0; c < q.size(); ++c) {
      if constexpr (HasGeometry<K, Dot>) {
        measure += q[c] * k[c] * dot_scale(kernel, q.size());
      } else if constexpr (HasGeometry<K, SquaredDistance>) {
        measure += std::pow((q[c] - k[c]) / unit_at(bandwidth_of(kernel), query, c), 2);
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

/// The kernel, then the modifiers in their order, then the masks.
template <class T, class... Options>
PlainWeight plain_weight(const Shape& shape, const IndexedAt& at, const PlainRow<T>& q,
                         const PlainRow<T>& k, const Options&... options) {
  bool visible = true;
  // The lengths come first, so that no other mask is asked about padding.
  for (const bool lengths : {true, false}) {
    for_each_option(
        [&]<class X>(const X& mask) {
          if constexpr (Mask<X>)
            visible =
                visible && (OneOf<X, KeyLengths, QueryLengths> != lengths || mask.visible(at));
        },
        options...);
  }
  if (!visible) return {0, 0};

  PlainWeight weight;
  for_each_option(
      [&]<class X>(const X& kernel) {
        if constexpr (NamesGeometry<X>)
          (gives_logs<X, T> ? weight.log : weight.factor) =
              plain_score<T>(kernel, shape, q, k, at.batch * shape.queries + at.row);
      },
      options...);

  for_each_option(
      [&]<class X>(const X& modifier) {
        if constexpr (Modifier<X, T>) {
          if (weight.is_zero()) return;
          const double score = std::log(weight.factor) + weight.log;
          if constexpr (BiasTable<X>) {
            const double bias = modifier.bias_at(at);
            weight = {1, is_minus_infinity(bias) ? bias : score + bias};
          } else {
            const ScoreAt<double> where{at.batch, at.head, static_cast<double>(at.query),
                                        static_cast<double>(at.key)};
            weight = {1, static_cast<double>(
                             for_head(modifier, at.head, shape.heads).modify(score, where))};
          }
        }
      },
      options...);
  return weight;
}

template <class T>
PlainRow<T> plain_row(const AnyView& view, Index batch, Index head, Index token) {
  PlainRow<T> row(view.shape.dim);
  for (Index c = 0; c < row.size(); ++c) row[c] = view.get(batch, head, token, c);
  return row;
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
template <class... Options>
std::vector<PlainSequence> plain_sequences(const Shape& shape, const Options&... options) {
  std::optional<Segments> segments;
  std::optional<KeyLengths> key_lengths;
  std::optional<QueryLengths> query_lengths;
  std::optional<QueryOffset> offset;
  std::optional<QueryPositions> positions;
  std::optional<TreeMask> tree;
  const auto first_of = [&]<class Wanted>(std::optional<Wanted>& found) {
    for_each_option(
        [&]<class X>(const X& option) {
          if constexpr (std::same_as<X, Wanted>) found = found.value_or(option);
        },
        options...);
  };
  first_of(segments);
  first_of(key_lengths);
  first_of(query_lengths);
  first_of(offset);
  first_of(positions);
  first_of(tree);
  const Segments cuts =
      segments.value_or(Segments{{Index{0}, shape.queries}, {Index{0}, shape.keys}});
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
      if (offset) first = (*offset)[offset->size() == 1 ? 0 : batch];
      for (Index j = 0; j < queries.size(); ++j) sequence.query_positions.push_back(first + j);
      for (Index j = 0; j < keys.size(); ++j) sequence.key_positions.push_back(j);
      if (tree) place_plainly(*tree, shape, sequence);
      for (Index j = 0; positions && j < queries.size(); ++j)
        sequence.query_positions.begin()[j] =
            entry_for(*positions, shape, batch, queries.begin + j);
      sequences.push_back(std::move(sequence));
    }
  }
  return sequences;
}

/// log sum_i w_ij for each key j
template <class WeightsOf>
std::vector<double> column_log_totals(const PlainSequence& sequence, const WeightsOf& weights_of) {
  std::vector<double> totals(static_cast<std::size_t>(sequence.keys.size()),
                             minus_infinity<double>());
  for (Index i = sequence.queries.begin; i < sequence.queries.end; ++i) {
    for (std::size_t j = 0; const PlainWeight& w : weights_of(i)) {
      totals[j] = log_add(totals[j], std::log(w.factor) + w.log);
      ++j;
    }
  }
  return totals;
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

/// `weigh(pair, query, key, weight)` sets the weight of a pair.
template <class T, class Query, class Keys>
Matrix<Query> sum_plainly(
    const Shape& shape, const Settings& settings, const Normalization& rule,
    const std::vector<PlainSequence>& sequences, const Heads<const Query>& queries,
    const Keys& data,
    Callback<const IndexedAt&, const PlainRow<T>&, const PlainRow<T>&, PlainWeight&> weigh) {
  const AnyView totals =
      settings.key_totals != nullptr ? target_of(*settings.key_totals) : AnyView();
  Matrix<DoubleFor<T>> key_totals =
      Matrix<DoubleFor<T>>::Zero(shape.batch * shape.keys, std::max<Index>(1, totals.shape.dim));
  Matrix<DoubleFor<T>> out = Matrix<DoubleFor<T>>::Constant(
      shape.batch * shape.queries, shape.heads * shape.value_dim, rule.fill);

  for (const PlainSequence& sequence : sequences) {
    const Index batch = sequence.batch;
    for (Index head = 0; head < shape.heads; ++head) {
      const Index kv_head = head / shape.group();
      const auto weights_of = [&](Index i) {
        const PlainRow<T> query = plain_row<T>(queries, batch, head, i);
        std::vector<PlainWeight> weights;
        for (Index j = sequence.keys.begin; j < sequence.keys.end; ++j) {
          const IndexedAt at{
              {batch, head, sequence.query_positions.begin()[i - sequence.queries.begin],
               sequence.key_positions.begin()[j - sequence.keys.begin]},
              i,
              j,
              batch * shape.queries + i,
              sequence.used_queries,
              sequence.used_keys};
          weigh(at, query, plain_row<T>(data.keys, batch, kv_head, j), weights.emplace_back());
        }
        return weights;
      };
      const std::vector<double> column_logs = settings.over_queries != nullptr
                                                  ? column_log_totals(sequence, weights_of)
                                                  : std::vector<double>();
      for (Index i = sequence.queries.begin; i < sequence.queries.end; ++i) {
        std::vector<PlainWeight> weights = weights_of(i);
        for (std::size_t j = 0; j < column_logs.size(); ++j)
          weights[j].log -= weights[j].is_zero() ? 0 : column_logs[j];
        if (!normalize_plainly(weights, rule, head)) continue;

        auto sum =
            out.row(batch * shape.queries + i).segment(head * shape.value_dim, shape.value_dim);
        sum.setZero();
        for (Index j = sequence.keys.begin; j < sequence.keys.end; ++j) {
          const PlainWeight& w = weights[static_cast<std::size_t>(j - sequence.keys.begin)];
          if (w.is_zero()) continue;
          double weight = w.factor * std::exp(w.log);
          if (const Dropout* const dropout = settings.dropout) {
            // A total that is NaN shows even if every weight is dropped.
            if (!(rule.divides && is_nan(w.factor)) &&
                DropoutHash::drops(*dropout, sequence.item, head,
                                   sequence.query_positions.begin()[i - sequence.queries.begin],
                                   sequence.key_positions.begin()[j - sequence.keys.begin]))
              continue;
            weight /= 1 - dropout->rate;
          }
          sum += weight * plain_row<T>(data.values, batch, kv_head, j);
          key_totals(batch * shape.keys + j, head * key_totals.cols() / shape.heads) += weight;
        }
      }
    }
  }
  for (Index i = 0; i < totals.shape.tokens * totals.shape.dim; ++i)
    totals.set(0, 0, i / totals.shape.dim, i % totals.shape.dim, key_totals.data()[i]);
  return out.unaryExpr([](double x) { return convert<Query>(x); });
}

template <Function function, class Query, class Keys, class... Options>
Matrix<Query> smooth_plainly(const char* name, const Heads<const Query>& queries, const Keys& data,
                             Options&&... options) {
  using T = SumType<Query>;
  check_source(name, data);
  const Shape shape = shape_of_call(name, queries.shape(), data);
  // The errors are the engine's, and so is the check that finds them.
  const Settings settings(shape, options...);
  WorkspaceLoan memory(name, nullptr);
  settings.sequences(data, memory);

  return sum_plainly<T>(
      shape, settings, settings.normalization(function), plain_sequences(shape, options...),
      queries, data,
      [&](const IndexedAt& at, const PlainRow<T>& q, const PlainRow<T>& k, PlainWeight& weight) {
        weight = plain_weight<T>(shape, at, q, k, options...);
      });
}

template <Function function, class Query, class Keys, class... Options>
Matrix<Query> plain_result(const char* name, const Heads<const Query>& queries, const Keys& keys,
                           Options&&... options) {
  if constexpr (Rules<function, Query, Keys, Options...>::hold) {
    static_assert(Real<KeyStorageOf<Keys>> && Real<ValueStorageOf<Keys>>,
                  "nadaraya: the reference takes plain numbers, not quantised blocks");
    return smooth_plainly<function>(name, queries, keys, prepared(options)...);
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
