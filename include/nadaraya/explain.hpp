// What a call will run, in words.
#pragma once

#include <ostream>

#include "nadaraya/attention.hpp"
#include "nadaraya/detail/call/explanation.hpp"

namespace nadaraya {

/// For people and logs; the wording may change. Where the sequences of a batch differ, a member has
/// each answer once, with semicolons between them.
struct Explanation {
  std::string route;   ///< which pairs are visited, and how
  std::string scores;  ///< how queries meet keys, in a whole tile
  std::string sums;    ///< how weights meet values, in a whole tile
  std::string unused;  ///< why a `Tolerance` or `ProductBits` does nothing; empty if they work

  /// Prints a line for each member that is not empty.
  friend std::ostream& operator<<(std::ostream& out, const Explanation& all) {
    for (const auto& [name, words] : {std::pair("route", &all.route),
                                      {"scores", &all.scores},
                                      {"sums", &all.sums},
                                      {"unused", &all.unused}}) {
      if (!words->empty()) out << name << ": " << *words << '\n';
    }
    return out;
  }
};

/// Says what `attention`, or `smooth`, would run on these arguments on this processor. It throws as
/// they would, and computes no result. With a `Tolerance` or a kernel that maps its rows, it reads
/// the data once.
template <detail::Data Q, KeySource Source, class... Options>
Explanation explain(const Q& queries, const Source& source, Options&&... options) {
  Explanation text;
  detail::with_call<detail::Function::attention>(
      "explain", detail::queries_for("explain", queries, source), source,
      detail::Explain<Explanation>{text, detail::is_given<ProductBits>(options...),
                                   detail::is_given<Tolerance>(options...)},
      detail::default_kernel(options...), options...);
  return text;
}
/// The same, with the keys and the values as matrices or views.
template <detail::Data Q, detail::Data K, detail::Data V, class... Options>
Explanation explain(const Q& queries, const K& keys, const V& values, Options&&... options) {
  return nadaraya::explain(detail::const_view_of(queries), detail::view_keys(keys, values),
                           options...);
}

}  // namespace nadaraya
