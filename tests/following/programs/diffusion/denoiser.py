import math
from functools import partial

import shapegrad as sg
from shapegrad import nn

conv3x3 = partial(nn.Conv2d, kernel_size=3, padding=1)


def timestep_embedding(t, dim):
    half = dim // 2
    freqs = sg.exp(sg.arange(half, dtype=sg.f32) * (-math.log(1000) / half))
    angles = t.astype(sg.f32)[:, None] * freqs[None, :]
    return sg.concat([angles.sin(), angles.cos()], axis=-1)


class ResBlock(nn.Module):
    def __init__(self, dim_in, dim_out, *, time_dim):
        self.conv1, self.conv2 = conv3x3(dim_in, dim_out), conv3x3(dim_out, dim_out)
        self.norm = nn.GroupNorm(3, dim_out)
        self.film = nn.Linear(time_dim, dim_out * 2)
        self.skip = nn.Conv2d(dim_in, dim_out, 1) if dim_in != dim_out else nn.Identity()

    def __call__(self, x, emb):
        scale, shift = self.film(emb)[..., None, None].split(2, axis=1)
        h = self.norm(self.conv1(x)) * (1 + scale) + shift
        return self.conv2(h.silu()) + self.skip(x)


class Denoiser(nn.Module):
    def __init__(self, channels, dim, time_dim):
        self.dim = dim
        self.time_mlp = nn.Sequential(nn.Linear(dim, time_dim), nn.SiLU())
        block = partial(ResBlock, time_dim=time_dim)
        self.enc = block(channels, dim)
        self.down = conv3x3(dim, dim * 2, stride=2)
        self.mid = block(dim * 2, dim * 2)
        self.dec = block(dim * 3, dim)
        self.out = nn.Conv2d(dim, channels, 1)

    def __call__(self, x, t):
        emb = self.time_mlp(timestep_embedding(t, self.dim).retaped(x))
        skip = self.enc(x, emb)
        h = nn.upscale2d(self.mid(self.down(skip), emb), 2)
        return self.out(self.dec(sg.concat([h, skip], axis=1), emb))
