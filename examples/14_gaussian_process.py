"""Gaussian-process regression, with hyperparameters that L-BFGS fits to the evidence.

The readings depend on the first of two inputs only, and the fit finds that out by itself: it gives
the second a far longer length scale. It runs twice, eagerly and with a compiled closure.
"""

import math
from typing import Literal as L, NewType, TypeAlias, TypeVar

import shapegrad as sg
from shapegrad import Cpu, OwnedTape, Tape, Tensor, f64, linalg, nn, optim

Known = NewType("Known", int)
Asked = NewType("Asked", int)
M = TypeVar("M", bound=int)
N = TypeVar("N", bound=int)
T = TypeVar("T", bound=Tape)
Loss: TypeAlias = Tensor[tuple[()], f64, Cpu, OwnedTape]

NOISE = 0.1


class GaussianProcess(nn.Module):
    def __init__(self, x: Tensor[tuple[Known, L[2]], f64], y: Tensor[tuple[Known], f64]) -> None:
        self.x, self.y = nn.Buffer(x), nn.Buffer(y)
        self.log_lengths = nn.Parameter(sg.zeros((2,), f64))
        self.log_signal = nn.Parameter(sg.zeros((), f64))
        self.log_noise = nn.Parameter(sg.zeros((), f64))

    def covariance(
        self, a: Tensor[tuple[M, L[2]], f64, Cpu, T], b: Tensor[tuple[N, L[2]], f64, Cpu, T]
    ) -> Tensor[tuple[M, N], f64, Cpu, T]:
        gaps = (a.unsqueeze(1) - b.unsqueeze(0)) / self.log_lengths.exp()
        return (2 * self.log_signal - gaps.square().sum(-1) / 2).exp()

    def factor(
        self, x: Tensor[tuple[Known, L[2]], f64, Cpu, T]
    ) -> Tensor[tuple[Known, Known], f64, Cpu, T]:
        """The Cholesky factor of the covariance of the readings at `x`."""
        identity = sg.eye(x.shape[0], dtype=f64).retaped(x)
        return linalg.cholesky(self.covariance(x, x) + (2 * self.log_noise).exp() * identity)

    def loss(self) -> Loss:
        """Minus the log of the evidence, for each reading."""
        factor = self.factor(self.x.trace())
        whitened = linalg.solve_triangular(factor, self.y, lower=True)
        return (whitened.square() / 2 + factor.diagonal().log()).mean() + math.log(math.tau) / 2

    def __call__(
        self, x: Tensor[tuple[Asked, L[2]], f64]
    ) -> tuple[Tensor[tuple[Asked], f64], Tensor[tuple[Asked], f64]]:
        """The mean and the standard deviation of a new reading at each point."""
        factor = self.factor(self.x)
        shared = linalg.solve_triangular(factor, self.covariance(self.x, x), lower=True)
        mean = linalg.solve_triangular(factor, self.y, lower=True) @ shared
        prior = (2 * self.log_signal).exp() + (2 * self.log_noise).exp()
        return mean, (prior - shared.square().sum(0)).sqrt()


def readings(count: N) -> tuple[Tensor[tuple[N, L[2]], f64], Tensor[tuple[N], f64]]:
    x = 6 * sg.rand((count, 2), f64) - 3
    return x, (2 * x[:, 0]).sin() + NOISE * sg.randn((count,), f64)


def main() -> None:
    sg.seed(0)
    x, y = readings(Known(120))
    eager, model = GaussianProcess(x, y), GaussianProcess(x, y)
    optim.LBFGS(eager, max_iter=25, line_search_fn="strong_wolfe").step(eager.loss)

    @sg.compile
    def closure() -> tuple[Loss, sg.Gradients]:
        loss = model.loss()
        return loss, loss.backward()

    before = optim.LBFGS(model, max_iter=25, line_search_fn="strong_wolfe").step(closure)
    assert closure.captures == 1
    assert closure.explain().splitlines()[-1].startswith("It is replayed")

    points, truth = readings(Asked(500))
    mean, deviation = model(points)
    error = nn.rmse_loss(mean, truth).item()
    covered = ((mean - truth).abs() < 2 * deviation).astype(f64).mean().item()
    lengths, noise = model.log_lengths.exp(), model.log_noise.exp().item()
    print(f"loss: {before.item():.3f} before, and {model.loss().item():.3f} after")
    print(f"length scales: {lengths[0].item():.2f} and {lengths[1].item():.0f}")
    print(f"noise: {noise:.3f}, where the truth is {NOISE}")
    print(f"on new readings: an error of {error:.3f}, and {covered:.0%} within two deviations")
    assert lengths[1].item() > 20 * lengths[0].item()
    assert abs(noise - NOISE) < 0.02
    assert error < 1.2 * NOISE
    assert 0.9 < covered < 0.99
    assert sg.allclose(eager(points)[0], mean, atol=1e-4)


if __name__ == "__main__":
    main()
