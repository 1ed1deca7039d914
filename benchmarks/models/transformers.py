"""GPT, Llama, and an encoder like BERT."""

from typing import Any

from architectures import Encoder, Gpt, Llama
from workloads import rotary_tables

from models.library import Library


def split_heads(library: Library, qkv: Any, heads: int) -> list[Any]:
    """From `(batch, length, 3 * width)` to three of `(batch, heads, length, width / heads)`."""
    shape = (*qkv.shape[:2], heads, qkv.shape[2] // 3 // heads)
    return [part.reshape(shape).transpose(1, 2) for part in library.thirds(qkv)]


def _block(library: Library, width: int, heads: int, *, is_decoder: bool) -> Any:
    """A decoder's block is causal and pre-norm. An encoder's is post-norm."""
    nn = library.nn
    module: Any = nn.Module

    class Block(module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
            self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.mlp = nn.Sequential(
                nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
            )

        def attend(self, x: Any) -> Any:
            q, k, v = split_heads(library, self.qkv(x), heads)
            return self.out(library.attention(q, k, v, is_decoder).transpose(1, 2).reshape(x.shape))

        def __call__(self, x: Any) -> Any:
            if is_decoder:
                x = x + self.attend(self.norm1(x))
                return x + self.mlp(self.norm2(x))
            x = self.norm1(x + self.attend(x))
            return self.norm2(x + self.mlp(x))

    return Block()


def gpt(library: Library, sizes: Gpt) -> Any:
    nn, width = library.nn, sizes.width
    module: Any = nn.Module

    class Network(module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.tokens = nn.Embedding(sizes.classes, width)
            self.positions = nn.Embedding(sizes.context, width)
            self.blocks = nn.Sequential(
                *(_block(library, width, sizes.heads, is_decoder=True) for _ in range(sizes.blocks))
            )
            self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, sizes.classes)

        def __call__(self, ids: Any) -> Any:
            x = self.tokens(ids) + self.positions(library.positions(ids))
            return self.head(self.norm(self.blocks(x)))

    return Network()


def encoder(library: Library, sizes: Encoder) -> Any:
    nn, width, heads = library.nn, sizes.width, sizes.heads
    module: Any = nn.Module

    class Network(module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.tokens = nn.Embedding(sizes.vocabulary, width)
            self.positions = nn.Embedding(sizes.context, width)
            self.blocks = nn.Sequential(
                *(_block(library, width, heads, is_decoder=False) for _ in range(sizes.blocks))
            )
            self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, sizes.classes)

        def __call__(self, ids: Any) -> Any:
            x = self.tokens(ids) + self.positions(library.positions(ids))
            return self.head(self.blocks(self.norm(x)).mean(1))

    return Network()


def llama(library: Library, sizes: Llama) -> Any:
    nn, width = library.nn, sizes.width
    module: Any = nn.Module
    cos, sin = map(library.functions.tensor, rotary_tables(sizes))
    half = cos.shape[1]

    def rotate(x: Any) -> Any:
        a, b = x[..., :half], x[..., half:]
        return library.functions.concat([a * cos - b * sin, a * sin + b * cos], -1)

    class Block(module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.norm1, self.norm2 = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
            self.qkv = nn.Linear(width, 3 * width, bias=False)
            self.out = nn.Linear(width, width, bias=False)
            self.gate, self.up = (nn.Linear(width, sizes.hidden, bias=False) for _ in range(2))
            self.silu, self.down = nn.SiLU(), nn.Linear(sizes.hidden, width, bias=False)

        def __call__(self, x: Any) -> Any:
            q, k, v = split_heads(library, self.qkv(self.norm1(x)), sizes.heads)
            mixed = library.attention(rotate(q), rotate(k), v, True)
            x = x + self.out(mixed.transpose(1, 2).reshape(x.shape))
            normed = self.norm2(x)
            return x + self.down(self.silu(self.gate(normed)) * self.up(normed))

    class Network(module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.tokens = nn.Embedding(sizes.classes, width)
            self.blocks = nn.Sequential(*(Block() for _ in range(sizes.blocks)))
            self.norm = nn.RMSNorm(width, 1e-5)
            self.head = nn.Linear(width, sizes.classes, bias=False)

        def __call__(self, ids: Any) -> Any:
            return self.head(self.norm(self.blocks(self.tokens(ids))))

    return Network()
