"""Trains a character GPT on a text file, and samples from it. Run it again to resume.

Try Andrej Karpathy's collection of Shakespeare's plays:
https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt

On several processes: mpiexec -n 2 python -m mpi4py 07_gpt.py input.txt
Open MPI's mpiexec also needs --bind-to none.
"""

import argparse
import unicodedata
from pathlib import Path
from typing import Final, Literal as L, NewType, TypeAlias, TypeVar

from tqdm import trange

import shapegrad as sg
from shapegrad import Cpu, Tensor, distributed, f32, i64, nn, optim

LAYERS: Final = 4
HEADS: Final = 4
WIDTH: Final = 128
CONTEXT: Final = 64
BATCH: Final = 12

Vocabulary = NewType("Vocabulary", int)
B = TypeVar("B", bound=int)
T = TypeVar("T", bound=int)
P = TypeVar("P", bound=sg.Tape)

Text: TypeAlias = Tensor[tuple[T], i64]
Ids: TypeAlias = Tensor[tuple[B, T], i64, Cpu, P]
Hidden: TypeAlias = Tensor[tuple[B, T, L[128]], f32, Cpu, P]


class Block(nn.Module):
    def __init__(self, dropout: float) -> None:
        self.norm = nn.LayerNorm(WIDTH, bias=False)
        self.attention = nn.MultiheadAttention(WIDTH, HEADS, dropout, bias=False)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH, bias=False),
            nn.Linear(WIDTH, 4 * WIDTH, bias=False),
            nn.GELU(),
            nn.Linear(4 * WIDTH, WIDTH, bias=False),
            nn.Dropout(dropout),
        )

    def __call__(self, x: Hidden[B, T, P]) -> Hidden[B, T, P]:
        x = x + self.attention(self.norm(x), causal=True)
        return x + self.mlp(x)


class Gpt(nn.Module):
    def __init__(self, alphabet: str, dropout: float) -> None:
        self.alphabet = nn.Buffer(sg.tensor([ord(c) for c in alphabet], dtype=i64))  # to be saved
        self.tokens = nn.Embedding(Vocabulary(len(alphabet)), WIDTH)
        self.positions = nn.Embedding(CONTEXT, WIDTH)
        self.blocks = [Block(dropout) for _ in range(LAYERS)]
        self.norm = nn.LayerNorm(WIDTH, bias=False)
        for weight in self.parameters():
            if weight.ndim == 2:
                weight.assign(0.02 * sg.randn_like(weight))

    def __call__(self, ids: Ids[B, T, P]) -> Tensor[tuple[B, T, Vocabulary], f32, Cpu, P]:
        x = self.tokens(ids) + self.positions(sg.arange(ids.shape[1]).retaped(ids))
        for block in self.blocks:
            x = block(x)
        return nn.linear(self.norm(x), self.tokens.weight)

    def loss(
        self, text: Text[T], starts: Tensor[tuple[B], i64, Cpu, P]
    ) -> Tensor[tuple[()], f32, Cpu, P]:
        """Of predicting each next character, in the windows that begin at `starts`."""
        windows = text[starts[:, None] + sg.arange(CONTEXT + 1)[None]]
        return nn.cross_entropy(self(windows[:, :-1]), windows[:, 1:])

    def sample(self, start: int, count: int) -> str:
        ids = [start]
        for _ in range(count):
            logits = self(sg.tensor([ids[-CONTEXT:]], dtype=i64))[0, -1]
            ids.append((logits / 0.8).softmax().multinomial(1).item())
        return "".join(map(chr, self.alphabet[ids].tolist()))


def read(path: Path, encoding: str) -> str:
    try:
        return path.read_text(encoding)
    except (OSError, LookupError) as error:
        raise SystemExit(f"cannot read {path}: {error}") from None
    except UnicodeError as error:
        raise SystemExit(f"{path}: {error}. Name its encoding, as in --encoding cp1252") from None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--encoding", default="utf-8-sig", help="by default UTF-8")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--stop-at", type=int, help="pause after this step")
    parser.add_argument("--dropout", type=float, default=0.0)
    parser.add_argument("--bf16", action="store_true", help="round the operands of products")
    parser.add_argument("--checkpoint", type=Path, default=Path("gpt.safetensors"))
    options = parser.parse_args()

    # An accented letter is one token, whether the file has it as one character or as two.
    text = unicodedata.normalize("NFC", read(options.text, options.encoding))
    if len(text) < 11 * CONTEXT:
        raise SystemExit(f"{options.text} is too short: it needs {11 * CONTEXT} characters")
    ids = {character: id for id, character in enumerate(sorted(set(text)))}
    encoded = sg.tensor([ids[character] for character in text], dtype=i64)
    training, validation = encoded[: len(text) * 9 // 10], encoded[len(text) * 9 // 10 :]

    sg.seed(0)
    model = Gpt("".join(ids), options.dropout)
    opt = optim.AdamW(
        [model, optim.Group([x for x in model.parameters() if x.ndim < 2], weight_decay=0)],
        lr=optim.cosine(2e-3, options.steps, warmup=options.steps // 20, final=1e-4),
        betas=(0.9, 0.99),
        weight_decay=0.1,
    )
    if options.checkpoint.exists():
        if sg.load_tensors(options.checkpoint)["alphabet"].tolist() != model.alphabet.tolist():
            raise SystemExit(f"{options.checkpoint} is of another text: pass a new --checkpoint")
        sg.load(options.checkpoint, model, opt)

    rank, ranks = distributed.rank(), distributed.world_size()
    last = options.stop_at or options.steps
    progress = trange(opt.steps, last, initial=opt.steps, total=last, disable=rank > 0)
    for _ in progress:
        own = sg.randint(0, len(training) - CONTEXT, (BATCH,))[rank::ranks]  # all have one seed
        with sg.matmul_precision(sg.bf16 if options.bf16 else sg.f32):
            loss = model.loss(training, own.trace())
        grads = loss.backward()
        distributed.average_gradients(grads, model, weight=len(own))
        grads.clip_norm(1)
        opt.step(grads)
        progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
        if opt.steps % 250 == 0 or opt.steps == last:
            distributed.save(options.checkpoint, model, opt)
    if rank > 0:
        return

    model.eval()
    starts = sg.arange(0, len(validation) - CONTEXT, CONTEXT)
    batches = sg.data.batches(starts, batch_size=BATCH)
    total = sum(model.loss(validation, rows).item() * len(rows) for (rows,) in batches)
    print(model.sample(ids[text[0]], 300))
    print(f"\nvalidation loss after {opt.steps} steps: {total / len(starts):.4f}")


if __name__ == "__main__":
    main()
