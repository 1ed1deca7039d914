"""A small Llama: RMSNorm, SwiGLU, rotary positions, grouped-query attention and a KV cache."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import shapegrad as sg
from shapegrad import Cpu, Div, Dyn, Tensor, f32, i64, nn, optim

B = TypeVar("B", bound=int)  # batch
S = TypeVar("S", bound=int)  # positions
V = TypeVar("V", bound=int)  # vocabulary
C = TypeVar("C", bound=int)  # width
H = TypeVar("H", bound=int)  # query heads
G = TypeVar("G", bound=int)  # key-value heads
D = TypeVar("D", bound=int)  # head size
F = TypeVar("F", bound=int)  # feed-forward width
T = TypeVar("T", bound=sg.Tape)

Hidden = Tensor[tuple[B, S, C], f32, Cpu, T]
Heads = Tensor[tuple[B, H, S, D], f32, Cpu, T]


@dataclass(frozen=True)
class Config(Generic[V, C, H, G, F]):
    vocab: V
    width: C
    heads: H
    kv_heads: G
    hidden: F
    layers: int = 2
    theta: float = 10000.0

    @property
    def head_dim(self) -> Div[C, H]:
        return Div(self.width, self.heads)


@dataclass
class Cache(Generic[B, G, D]):
    keys: Tensor[tuple[B, G, Dyn, D]]
    values: Tensor[tuple[B, G, Dyn, D]]


def rotate(x: Heads[B, H, S, D, T], start: int, theta: float) -> Heads[B, H, S, D, T]:
    _, _, s, d = x.shape
    rates = 1.0 / theta ** (2 * sg.arange(d // 2).astype(f32) / d)
    angles = sg.outer(sg.arange(start, start + s).astype(f32), rates)
    angles = sg.concat([angles, angles], axis=-1)
    x1, x2 = x[..., : d // 2], x[..., d // 2 :]
    turned = sg.concat([-x2, x1], axis=-1)
    return x * angles.cos() + turned * angles.sin()


class Attention(nn.Module, Generic[V, C, H, G, F]):
    def __init__(self, config: Config[V, C, H, G, F]) -> None:
        self.config = config
        self.wq = nn.Linear(config.width, config.heads * config.head_dim, bias=False)
        self.wk = nn.Linear(config.width, config.kv_heads * config.head_dim, bias=False)
        self.wv = nn.Linear(config.width, config.kv_heads * config.head_dim, bias=False)
        self.wo = nn.Linear(config.heads * config.head_dim, config.width, bias=False)

    def __call__(
        self, x: Hidden[B, S, C, T], cache: Cache[B, G, Div[C, H]] | None = None
    ) -> Hidden[B, S, C, T]:
        b, s, _ = x.shape
        cfg = self.config
        start = 0 if cache is None else cache.keys.shape[2]
        q = self.wq(x).reshape((b, s, cfg.heads, cfg.head_dim)).transpose(1, 2)
        k = self.wk(x).reshape((b, s, cfg.kv_heads, cfg.head_dim)).transpose(1, 2)
        v = self.wv(x).reshape((b, s, cfg.kv_heads, cfg.head_dim)).transpose(1, 2)
        q, k = rotate(q, start, cfg.theta), rotate(k, start, cfg.theta)
        if cache is not None:
            k = sg.concat([cache.keys, k], axis=2)
            v = sg.concat([cache.values, v], axis=2)
            cache.keys, cache.values = k.detach(), v.detach()
        group = cfg.heads // cfg.kv_heads
        k = k.repeat(group, axis=1)
        v = v.repeat(group, axis=1)
        mask = sg.tri(s, start + s, start, sg.bool_)
        out = nn.attention(q, k, v, mask)
        return self.wo(out.transpose(1, 2).reshape((b, s, -1)))


class SwiGlu(nn.Module, Generic[C, F]):
    def __init__(self, width: C, hidden: F) -> None:
        self.gate = nn.Linear(width, hidden, bias=False)
        self.up = nn.Linear(width, hidden, bias=False)
        self.down = nn.Linear(hidden, width, bias=False)

    def __call__(self, x: Hidden[B, S, C, T]) -> Hidden[B, S, C, T]:
        return self.down(self.gate(x).silu() * self.up(x))


class Block(nn.Module, Generic[V, C, H, G, F]):
    def __init__(self, config: Config[V, C, H, G, F]) -> None:
        self.attention_norm = nn.RMSNorm(config.width, eps=1e-5)
        self.attention = Attention(config)
        self.ffn_norm = nn.RMSNorm(config.width, eps=1e-5)
        self.ffn = SwiGlu(config.width, config.hidden)

    def __call__(
        self, x: Hidden[B, S, C, T], cache: Cache[B, G, Div[C, H]] | None = None
    ) -> Hidden[B, S, C, T]:
        x = x + self.attention(self.attention_norm(x), cache)
        return x + self.ffn(self.ffn_norm(x))


class Llama(nn.Module, Generic[V, C, H, G, F]):
    def __init__(self, config: Config[V, C, H, G, F]) -> None:
        self.config = config
        self.embed = nn.Embedding(config.vocab, config.width)
        self.blocks = [Block(config) for _ in range(config.layers)]
        self.norm = nn.RMSNorm(config.width, eps=1e-5)
        self.head = nn.Linear(config.width, config.vocab, bias=False)
        self.head.weight = self.embed.weight

    def new_caches(self, batch: B) -> list[Cache[B, G, Div[C, H]]]:
        empty = sg.zeros((batch, self.config.kv_heads, 0, self.config.head_dim))
        return [Cache(empty, empty) for _ in self.blocks]

    def __call__(
        self,
        ids: Tensor[tuple[B, S], i64, Cpu, T],
        caches: list[Cache[B, G, Div[C, H]]] | None = None,
    ) -> Hidden[B, S, V, T]:
        x = self.embed(ids)
        for i, block in enumerate(self.blocks):
            x = block(x, caches[i] if caches else None)
        return self.head(self.norm(x))

    def generate(self, prompt: Tensor[tuple[B, S], i64], n: int) -> Tensor[tuple[B, Dyn], i64]:
        caches = self.new_caches(prompt.shape[0])
        ids = fresh = prompt
        for _ in range(n):
            logits = self(fresh, caches)[:, -1]
            fresh = logits.argmax(axis=-1, keepdims=True)
            ids = sg.concat([ids, fresh], axis=1)
        return ids


def main() -> None:
    sg.seed(0)
    config = Config(vocab=17, width=32, heads=4, kv_heads=2, hidden=48)
    model = Llama(config)
    opt = optim.AdamW(model, lr=1e-2)
    losses = []
    for _ in range(60):
        tokens = (sg.randint(0, 17, (8, 1)) + 3 * sg.arange(13)[None]) % config.vocab
        logits = model(tokens[:, :-1].trace())
        loss = nn.cross_entropy(logits, tokens[:, 1:])
        opt.step(loss.backward(wrt=model))
        losses.append(loss.item())
    assert losses[-1] < losses[0]

    ids = sg.randint(0, 17, (3, 10))
    full = model(ids)
    caches = model.new_caches(3)
    parts = [model(ids[:, start:end], caches) for start, end in ((0, 4), (4, 5), (5, 10))]
    assert sg.allclose(sg.concat(parts, axis=1), full, atol=1e-4)
    print(f"loss {losses[0]:.2f} -> {losses[-1]:.2f}", model.generate(ids[:1, :2], 6).tolist())


if __name__ == "__main__":
    main()
