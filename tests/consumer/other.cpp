// A second file, which may be built for another processor than the first.
#include <nadaraya/nadaraya.hpp>

nadaraya::Matrix<float> attend_elsewhere(const Eigen::MatrixXf& x, const nadaraya::Threads& pool) {
  return nadaraya::attention(x, x, x, nadaraya::Causal{}, pool);
}
