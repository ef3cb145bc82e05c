// Each numbered mistake has to give one compile error, with the words in its comment.
#include <nadaraya/nadaraya.hpp>

namespace nw = nadaraya;

struct NotGeneric {
  using Geometry = nw::Dot;
  static double weight(double product) { return product; }
};

void mistakes([[maybe_unused]] const Eigen::MatrixXf& x,
              [[maybe_unused]] const Eigen::MatrixXd& y) {
#if MISTAKE == 1  // are all double
  nw::attention(x, y, y);
#elif MISTAKE == 2  // exactly one kernel
  nw::smooth(x, x, x, nw::Gaussian{1}, nw::ScaledDot{});
#elif MISTAKE == 3  // exactly one kernel
  nw::smooth(x, x, x, nw::Causal{});
#elif MISTAKE == 4  // is no option
  nw::attention(x, x, x, true);
#elif MISTAKE == 5  // needs a const weight or log_weight
  nw::smooth(x, x, x, NotGeneric{});
#elif MISTAKE == 6  // have no logarithm
  nw::partial(x, x, x, nw::signed_weights(nw::dot_product([](auto s) { return s; })));
#elif MISTAKE == 7  // is a writable matrix
  nw::attention_into(x, x, x, x);
#elif MISTAKE == 8  // dual numbers can run through
  nw::backward(x, x, x, x, nw::pairwise([](const auto& q, const auto& k) { return q.dot(k); }));
#endif
}
