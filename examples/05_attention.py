"""Causal multi-head attention by hand, generic in batch, length, width and heads.

The checker knows every shape here. To see them: shapegrad check --shapes examples/05_attention.py
"""

import math
from typing import Generic, Literal as L, TypeVar

import shapegrad as sg
from shapegrad import Cpu, Div, Tensor, f32, nn

B = TypeVar("B", bound=int)  # batch
T = TypeVar("T", bound=int)  # length
C = TypeVar("C", bound=int)  # width
H = TypeVar("H", bound=int)  # heads
P = TypeVar("P", bound=sg.Tape)


class CausalAttention(nn.Module, Generic[C, H]):
    def __init__(self, width: C, heads: H) -> None:
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def by_head(
        self, x: Tensor[tuple[B, T, C], f32, Cpu, P]
    ) -> Tensor[tuple[B, H, T, Div[C, H]], f32, Cpu, P]:
        b, t, c = x.shape
        h = self.heads
        size = c // h
        return x.reshape((b, t, h, size)).transpose(1, 2)

    def __call__(
        self, x: Tensor[tuple[B, T, C], f32, Cpu, P]
    ) -> Tensor[tuple[B, T, C], f32, Cpu, P]:
        q, k, v = self.qkv(x).split(3, axis=2)
        q, k, v = self.by_head(q), self.by_head(k), self.by_head(v)

        scores = q @ k.transpose(2, 3) / math.sqrt(q.shape[-1])
        is_future = ~sg.tri(x.shape[1], dtype=sg.bool_)
        weights = scores.masked_fill(is_future, -math.inf).softmax(axis=-1)
        mixed = (weights @ v).transpose(1, 2)
        return self.out(mixed.flatten(2))


def main() -> None:
    attention: CausalAttention[L[24], L[4]] = CausalAttention(24, 4)
    x: Tensor[tuple[L[2], L[5], L[24]]] = sg.randn((2, 5, 24))

    # The third position depends on the first three, and on no later one.
    influence = sg.gradient(attention(x.trace())[:, 2], x).abs().sum(axis=(0, 2))
    print("influence of each position on the third:", influence.round().tolist())
    assert (influence > 0).tolist() == [True, True, True, False, False]


if __name__ == "__main__":
    main()
