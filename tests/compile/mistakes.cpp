// With MISTAKES defined, each call has to give one compile error, with the words in its comment.
// The compiler also has to print the type that a comment `names`.
#include <nadaraya/nadaraya.hpp>

namespace nw = nadaraya;

struct NotGeneric {
  using Geometry = nw::Dot;
  static double weight(double product) { return product; }
};

struct NotConst {
  using Geometry = nw::Dot;
  auto weight(auto product) { return product; }
};

struct ScaleNotConst : nw::LuongDot {
  double scale_for(Eigen::Index /*width*/) { return 2; }
};

struct Counting {
  int loops = 0;
  static int concurrency() { return 1; }
  void parallel_for(Eigen::Index /*n*/, auto&& /*task*/) { ++loops; }
};

#ifdef MISTAKES
void mistakes(const Eigen::MatrixXf& x, const Eigen::MatrixXd& y, nw::MemoryState<>& state,
              const nw::MultiHeadAttention<>& layer, const nw::NeuralMemory<double>& network,
              const Counting& executor) {
  const auto no_result = [](auto) {};
  const auto branching = [](auto d2) { return d2 < 1 ? 1.0 : 0.0; };
  const auto scaled = [](auto d2, auto p) { return p[0] * d2; };
  const auto odd = nw::signed_weights(nw::dot_product([](auto s) { return s; }));
  const auto by_pair = nw::pairwise([](const auto& q, const auto& k) { return q.dot(k); });
  const auto by_cast = [&](auto s, auto at) { return s + x(0, Eigen::Index(at.key)); };
  const std::vector<double> table(9);
  const auto by_gap = [&](auto s, auto at) { return s + table[Eigen::Index(at.query - at.key)]; };
  const auto rule = nw::linear_attention();
  const nw::QueryScale scale{2};

  nw::attention(x, y, y);                                 // says: are all double
  nw::attention(y, x, x);                                 // says: are all double
  nw::smooth(x, x, x, nw::Gaussian{1}, nw::ScaledDot{});  // says: exactly one kernel
  nw::smooth(x, x, x, nw::Causal{});                      // says: exactly one kernel
  nw::attention(x, x, x, true);                           // says: is no option
  nw::smooth(x, x, x, nw::Gaussian{}, nw::Degree{1});     // says: is no option
  // names: is_valid_option<nadaraya::Degree>
  nw::smooth(x, x, x, [](auto d2) { return d2; });                    // says: is no option
  nw::smooth(x, x, x, NotGeneric{});                                  // says: a kernel needs
  nw::smooth(x, x, x, NotConst{});                                    // says: a kernel needs
  nw::smooth(x, x, x, nw::radial(no_result));                         // says: a kernel needs
  nw::smooth(x, x, x, nw::radial(scaled));                            // says: a kernel needs
  nw::smooth(x, x, x, nw::radial(branching));                         // says: use nadaraya::where
  nw::radial(scaled, y.row(0));                                       // says: lie side by side
  nw::partial(x, x, x, odd);                                          // says: have no logarithm
  nw::attention_into(x, x, x, x);                                     // says: is a writable matrix
  nw::backward(x, x, x, x, by_pair);                                  // says: dual numbers
  nw::scan(x, x, x, state, rule, scale, scale);                       // says: a memory takes
  nw::scan(y, y, y, state, rule);                                     // says: a state of double
  nw::scan(x, x, x, state, rule, executor);                           // says: executor is const
  nw::smooth(x, x, x, ScaleNotConst{});                               // says: must be const
  nw::backward(x, x, x, x, NotGeneric{});                             // says: a kernel needs
  nw::attention(x, x, x, nw::either(nw::Causal{}, nw::Softcap{1}));   // says: takes two masks
  nw::attention(x, x, x, nw::mask([](int key) { return key < 4; }));  // says: mask(f) needs
  nw::scan(x, x, x, state, rule, nw::Causal{});                       // says: a memory takes
  // names: is_valid_option<nadaraya::Causal>
  nw::KernelDensity(y, nw::Gaussian{}, nw::Robust{});  // says: a density takes
  // names: is_valid_option<nadaraya::Robust>
  nw::attention(x, x, x, nw::modify(by_cast));  // says: bias_at
  nw::attention(y, y, y, nw::modify(by_gap));   // says: bias_at
  layer(y);                                     // says: scalar of the object
  (void)network.recall(x);                      // says: scalar of the object
  layer.merged(x, x, nw::IfEmpty{7});           // says: merged normalises
}
#endif
