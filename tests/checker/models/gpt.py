"""A GPT whose sizes come from a generic configuration, with rotary positions and sampling."""

from dataclasses import dataclass
from typing import Any, Final, Generic, Literal as L, NewType, TypeAlias, TypeVar, assert_type

import shapegrad as sg
from shapegrad import Cpu, Div, Dyn, Tensor, f32, i64, nn

B = TypeVar("B", bound=int)
T = TypeVar("T", bound=int)
C = TypeVar("C", bound=int)
H = TypeVar("H", bound=int)
V = TypeVar("V", bound=int)
S = TypeVar("S", bound=tuple[Any, ...])
P = TypeVar("P", bound=sg.Tape)
Batch = NewType("Batch", int)

Hidden: TypeAlias = Tensor[tuple[B, T, C], f32, Cpu, P]

HEADS: Final = 2
WIDTH: Final = 4 * HEADS


@dataclass(frozen=True)
class Config(Generic[V, C, H]):
    vocabulary: V
    width: C
    heads: H
    layers: int = 2


def standardised(x: Tensor[S, f32, Cpu, P]) -> Tensor[S, f32, Cpu, P]:
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred * (centred.var(axis=-1, keepdims=True) + 1e-5).rsqrt()


def rotated(x: Tensor[tuple[B, H, T, C], f32, Cpu, P]) -> Tensor[tuple[B, H, T, C], f32, Cpu, P]:
    *_, t, c = x.shape
    rates = 1e4 ** (-2 * sg.arange(c // 2).astype(f32) / c)
    angles = sg.arange(t).astype(f32)[:, None] * rates[None]
    first, second = x.split(2, axis=-1)
    cos, sin = angles.cos(), angles.sin()
    return sg.concat([first * cos - second * sin, first * sin + second * cos], axis=-1)


class Block(nn.Module, Generic[C, H]):
    def __init__(self, config: Config[V, C, H]) -> None:
        self.heads, self.size = config.heads, Div(config.width, config.heads)
        hidden = 4 * config.width
        self.qkv = nn.Linear(config.width, 3 * config.width)
        self.mlp = nn.Sequential(
            nn.Linear(config.width, hidden), nn.GELU(), nn.Linear(hidden, config.width)
        )

    def split(self, x: Hidden[B, T, C, P]) -> Tensor[tuple[B, H, T, Div[C, H]], f32, Cpu, P]:
        return x.reshape((*x.shape[:2], self.heads, -1)).transpose(1, 2)

    def __call__(self, x: Hidden[B, T, C, P]) -> Hidden[B, T, C, P]:
        q, k, v = (self.split(part) for part in self.qkv(standardised(x)).split(3, axis=-1))
        mixed = nn.attention(rotated(q), rotated(k), v, causal=True)
        x = x + mixed.transpose(1, 2).reshape(x.shape)
        x += self.mlp(standardised(x))
        return x


class Gpt(nn.Module, Generic[V, C, H]):
    def __init__(self, config: Config[V, C, H]) -> None:
        self.tokens: nn.Parameter[tuple[V, C]]
        self.tokens = nn.Parameter(sg.randn((config.vocabulary, config.width)))
        self.blocks = [Block(config) for _ in range(config.layers)]

    def __call__(self, ids: Tensor[tuple[B, T], i64, Cpu, P]) -> Hidden[B, T, V, P]:
        x = nn.embedding(ids, self.tokens)
        for block in self.blocks:
            x = block(x)
        return standardised(x) @ self.tokens.T

    def sample(self, prompt: Tensor[tuple[B, L[1]], i64], count: int) -> Tensor[tuple[B, Dyn], i64]:
        ids = prompt
        for _ in range(count):
            logits, choices = self(ids)[:, -1].topk(3)
            chosen = choices.gather(1, logits.softmax().multinomial(1))
            ids = sg.concat([ids, chosen], axis=1)
        return ids


def main() -> None:
    model = Gpt(Config(11, WIDTH, HEADS))
    text = sg.randint(0, 11, (Batch(3), 7))
    logits = model(text[:, :-1].trace())
    assert_type(logits, Tensor[tuple[Batch, L[6], L[11]], f32, Cpu, sg.OwnedTape])  # exact
    assert_type(model.blocks[0].size, L[4])  # exact
    assert_type(model.blocks[0].qkv.weight, nn.Parameter[tuple[L[24], L[8]]])  # exact
    assert len(nn.cross_entropy(logits, text[:, 1:]).backward(wrt=model)) == 13
    assert model.sample(text[:, :1], 4).shape == (3, 5)


if __name__ == "__main__":
    main()
