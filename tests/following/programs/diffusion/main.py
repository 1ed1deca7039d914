"""Train a denoising diffusion model on striped images, and sample from its moving average."""

import copy
from dataclasses import dataclass, field

import numpy as np
from denoiser import Denoiser

import shapegrad as sg
from shapegrad import nn, optim


@dataclass(frozen=True)
class Config:
    image_shape: tuple = (1, 8, 10)
    model: dict = field(default_factory=lambda: {"dim": 6, "time_dim": 14})
    timesteps: int = 5
    batch_size: int = 7
    ema_decay: float = 0.9


def at(values, t, like):
    return values[t].reshape((-1,) + (1,) * (like.ndim - 1))


class Diffusion:
    def __init__(self, timesteps):
        self.timesteps = timesteps
        betas = np.linspace(0.02, 0.5, timesteps, dtype=np.float32)
        self.betas = sg.tensor(betas)
        self.alpha_bar = sg.tensor(np.cumprod(1 - betas))

    def loss(self, model, x0):
        t = sg.randint(0, self.timesteps, (x0.shape[0],))
        noise = sg.randn_like(x0)
        a = at(self.alpha_bar, t, x0)
        noisy = a.sqrt() * x0 + (1 - a).sqrt() * noise
        return nn.mse_loss(model(noisy.trace(), t), noise)

    @sg.no_grad()
    def sample(self, model, shape):
        x = sg.randn(shape)
        for step in range(self.timesteps - 1, -1, -1):
            t = sg.full((shape[0],), step)
            beta, a = at(self.betas, t, x), at(self.alpha_bar, t, x)
            x = (x - beta * (1 - a).rsqrt() * model(x, t)) / (1 - beta).sqrt()
            if step > 0:
                x = x + beta.sqrt() * sg.randn_like(x)
        return x.clip(-1, 1)


def main(cfg, n_images=11):
    sg.seed(9)
    channels, height, width = cfg.image_shape
    phases = np.random.default_rng(9).uniform(0, 2 * np.pi, (n_images, channels, 1, 1))
    images = sg.tensor(np.sin(phases + np.arange(width)).repeat(height, axis=2), dtype=sg.f32)

    model = Denoiser(channels, **cfg.model)
    ema = copy.deepcopy(model).freeze()
    diffusion = Diffusion(cfg.timesteps)
    opt = optim.Adam(model, lr=2e-3)
    for epoch in range(2):
        for start in range(0, n_images, cfg.batch_size):
            loss = diffusion.loss(model, images[start : start + cfg.batch_size])
            opt.step(loss.backward(wrt=model))
            for average, p in zip(ema.parameters(), model.parameters(), strict=True):
                average.assign(cfg.ema_decay * average + (1 - cfg.ema_decay) * p.detach())
        print(f"epoch {epoch}: loss {loss.item():.4f}")

    samples = diffusion.sample(ema, (3, *cfg.image_shape))
    print("sample means:", samples.mean(axis=(1, 2, 3)).numpy().round(3))


if __name__ == "__main__":
    main(Config())
