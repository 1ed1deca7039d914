"""A convolutional variational autoencoder, generic in its latent size."""

from typing import Generic, Literal as L, NamedTuple, TypeVar

import shapegrad as sg
from shapegrad import Cpu, OwnedTape, Tensor, f32, nn, optim

B = TypeVar("B", bound=int)
Z = TypeVar("Z", bound=int)
T = TypeVar("T", bound=sg.Tape)

Images = Tensor[tuple[B, L[1], L[16], L[16]], f32, Cpu, T]
Codes = Tensor[tuple[B, Z], f32, Cpu, T]
Scalar = Tensor[tuple[()], f32, Cpu, T]


class Gaussian(NamedTuple, Generic[B, Z, T]):
    mean: Codes[B, Z, T]
    log_var: Codes[B, Z, T]

    def sample(self) -> Codes[B, Z, T]:
        std = (0.5 * self.log_var).exp()
        return self.mean + std * sg.randn_like(std)

    def kl(self) -> Scalar[T]:
        terms = 1 + self.log_var - self.mean**2 - self.log_var.exp()
        return -0.5 * terms.sum(axis=1).mean()


class Vae(nn.Module, Generic[Z]):
    def __init__(self, latent: Z) -> None:
        self.latent = latent
        self.encoder = nn.Sequential(
            nn.Conv2d(1, 8, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(8, 16, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(16 * 4 * 4, 2 * latent),
        )
        self.decoder = nn.Sequential(
            nn.Linear(latent, 16 * 4 * 4),
            nn.ReLU(),
            nn.Unflatten(1, (16, 4, 4)),
            nn.ConvTranspose2d(16, 8, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.ConvTranspose2d(8, 1, 3, stride=2, padding=1, output_padding=1),
        )

    def encode(self, x: Images[B, T]) -> Gaussian[B, Z, T]:
        mean, log_var = self.encoder(x).split(2, axis=1)
        return Gaussian(mean, log_var.clip(-10, 10))

    def decode(self, z: Codes[B, Z, T]) -> Images[B, T]:
        return self.decoder(z)

    def __call__(self, x: Images[B, T]) -> tuple[Images[B, T], Gaussian[B, Z, T]]:
        posterior = self.encode(x)
        return self.decode(posterior.sample()), posterior

    @sg.no_grad()
    def sample(self, n: B) -> Images[B, sg.NoneTape]:
        z = sg.randn((n, self.latent))
        return self.decode(z).sigmoid()


def make_batch(n: B) -> Images[B, sg.NoneTape]:
    """Blobs at random places."""
    grid = sg.linspace(0, 1, 16)
    dy = grid.reshape((1, 1, 16, 1)) - sg.rand((n, 1, 1, 1))
    dx = grid.reshape((1, 1, 1, 16)) - sg.rand((n, 1, 1, 1))
    return (-20 * (dy**2 + dx**2)).exp()


@sg.compile
def step(
    model: Vae[Z], opt: optim.Optimizer, x: Images[B, sg.NoneTape], beta: Scalar[sg.NoneTape]
) -> tuple[Scalar[OwnedTape], Scalar[OwnedTape]]:
    logits, posterior = model(x.trace())
    error = nn.bce_with_logits(logits, x, reduction="sum") / x.shape[0]
    kl = posterior.kl()
    grads = (error + beta * kl).backward(wrt=model)
    grads.clip_norm(100.0)
    opt.step(grads)
    return error, kl


def main() -> None:
    sg.seed(0)
    model = Vae(4)
    opt = optim.Adam(model, lr=3e-3)
    losses = []
    for i in range(150):
        x = make_batch(32)
        error, kl = step(model, opt, x, sg.tensor(min(1.0, i / 50)))
        losses.append((error + kl).item())
    assert losses[-1] < losses[0]
    assert step.captures == 1

    samples = model.sample(5)
    print(f"loss {losses[0]:.1f} -> {losses[-1]:.1f}, samples {samples.shape}")


if __name__ == "__main__":
    main()
