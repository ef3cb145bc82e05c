// The family `smoothing`.

#include <nadaraya/kernels/compact.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/stats/bandwidth.hpp>
#include <nadaraya/stats/density.hpp>
#include <nadaraya/stats/gaussian_process.hpp>

#include "tests/cases/case.hpp"

namespace cases {
namespace {

Eigen::VectorXd scalar(double value) { return Eigen::VectorXd::Constant(1, value); }

template <class Kernel>
void check_with(Case& c) {
  const std::string method = c.text("method");
  const nw::Matrix<float> x = c.matrix("x");
  const nw::Degree degree{static_cast<int>(c.integer("degree"))};
  if (method == "bandwidth_search") {
    const auto search = nw::cross_validate_bandwidth(x, c.vector("y"), Kernel{}, degree);
    c.expect("cv_score", scalar(search.error));
    c.expect("cv_bandwidth", search.bandwidth);
    return;
  }
  const Kernel kernel{c.vector("bandwidth")};
  const nw::Matrix<float> queries = c.matrix("x_query");
  if (method == "regression") {
    const nw::KernelRegression fit(x, c.vector("y"), kernel, degree);
    c.expect("mean", fit.predict(queries));
    if (c.has("slope")) c.expect("slope", fit.slopes(queries));
    if (c.has("cv_score")) c.expect("cv_score", scalar(fit.leave_one_out_error()));
  } else if (method == "density") {
    c.expect("density", nw::KernelDensity(x, kernel).density(queries));
  } else if (method == "gaussian_process") {
    nw::GaussianProcessOptions options{c.number("signal_variance").value(),
                                       c.number("noise_variance").value(),
                                       c.number("prior_mean").value()};
    const nw::GaussianProcess exact(x, c.vector("y"), kernel, options);
    c.expect("mean", exact.mean(queries));
    c.expect("std", exact.standard_deviation(queries));
    c.expect("log_marginal_likelihood", scalar(exact.log_marginal_likelihood()));
    options.iterative = {.preconditioner_rank = 10};
    c.expect("mean", nw::GaussianProcess(x, c.vector("y"), kernel, options).mean(queries));
  } else {
    throw Skip("the method " + method + " is not supported");
  }
}

}  // namespace

void smoothing(Case& c) {
  const std::map<std::string, void (*)(Case&)> kernels{
      {"gaussian", check_with<nw::Gaussian>},  {"exponential", check_with<nw::Laplacian>},
      {"matern12", check_with<nw::Laplacian>}, {"matern32", check_with<nw::Matern32>},
      {"matern52", check_with<nw::Matern52>},  {"tophat", check_with<nw::Uniform>},
      {"linear", check_with<nw::Triangular>},  {"epanechnikov", check_with<nw::Epanechnikov>},
      {"cosine", check_with<nw::Cosine>}};
  if (!kernels.contains(c.text("kernel")))
    throw Skip("the kernel " + c.text("kernel") + " is not supported");
  kernels.at(c.text("kernel"))(c);
}

}  // namespace cases
