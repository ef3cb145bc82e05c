"""GPyTorch's processes, with a bandwidth for each column, as its tutorials train them."""

import time
from collections.abc import Callable

import gpytorch
import torch
from torch import Tensor


class _Process(gpytorch.models.ExactGP):  # type: ignore[misc]
    def __init__(self, x: Tensor, y: Tensor, inducing: int) -> None:
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        kernels = gpytorch.kernels
        self.kernel = kernels.ScaleKernel(kernels.RBFKernel(ard_num_dims=x.shape[1]))
        if inducing:
            points = x[:inducing].clone()
            self.kernel = kernels.InducingPointKernel(self.kernel, points, self.likelihood)

    def forward(self, x: Tensor) -> gpytorch.distributions.MultivariateNormal:
        return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.kernel(x))


def train_until(
    x: Tensor,
    y: Tensor,
    at: Tensor,
    inducing: int,
    is_good: Callable[[Tensor, Tensor], bool],
    most_seconds: float,
) -> tuple[float, Tensor, Tensor]:
    """Steps of Adam, until the predicted means and deviations are good or the time is up.

    Only the last prediction counts towards the seconds that it returns with them. With no inducing
    points the process is exact, by conjugate gradients.
    """
    x, y, at = x.float(), y.float(), at.float()
    model = _Process(x, y, inducing)
    likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    adam = torch.optim.Adam(model.parameters(), lr=0.1)
    seconds, steps = 0.0, 0
    while True:
        model.train()
        start = time.perf_counter()
        for _ in range(max(10, steps // 3)):  # a prediction can take longer than ten steps
            steps += 1
            adam.zero_grad()
            (-likelihood(model(x), y)).backward()
            adam.step()
            if seconds + time.perf_counter() - start > most_seconds:
                break
        seconds += time.perf_counter() - start
        model.eval()
        start = time.perf_counter()
        with torch.no_grad(), gpytorch.settings.fast_pred_var():
            predicted = model.likelihood(model(at))
            mean, deviation = predicted.mean, predicted.stddev
        predicting = time.perf_counter() - start
        if seconds > most_seconds or is_good(mean, deviation):
            return seconds + predicting, mean, deviation
