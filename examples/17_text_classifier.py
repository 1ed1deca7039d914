"""Fine-tunes MiniLM (sentence-transformers, Apache 2.0) on a CSV of texts and labels, and exports
it to ONNX for any batch and length.

The weights are downloaded from huggingface.co/sentence-transformers/all-MiniLM-L6-v2, 90 MB, unless
--model is a folder. The names of the labels are written beside the model, in a .labels.json.
"""

import argparse
import csv
import io
import json
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NewType, TypeAlias, TypeVar

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, Truncation
from tqdm import tqdm

import shapegrad as sg
from shapegrad import Cpu, Tensor, bool_, f32, i64, nn, optim

# These sizes come from files, so they have names and not numbers.
Width = NewType("Width", int)
Heads = NewType("Heads", int)
Classes = NewType("Classes", int)
Batch = NewType("Batch", int)
Length = NewType("Length", int)
B = TypeVar("B", bound=int)
T = TypeVar("T", bound=int)
P = TypeVar("P", bound=sg.Tape)

Ids: TypeAlias = Tensor[tuple[B, T], i64, Cpu, P]
Mask: TypeAlias = Tensor[tuple[B, T], bool_]  # `True` at a token, and `False` at padding
Hidden: TypeAlias = Tensor[tuple[B, T, Width], f32, Cpu, P]
Example: TypeAlias = tuple[list[int], int]  # the tokens of a text, and the number of its label


@dataclass
class Config:
    vocab_size: int
    max_position_embeddings: int
    type_vocab_size: int
    hidden_size: Width
    intermediate_size: int
    num_attention_heads: Heads
    num_hidden_layers: int
    layer_norm_eps: float
    hidden_dropout_prob: float


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        width, self.heads = config.hidden_size, config.num_attention_heads
        self.query, self.key = nn.Linear(width, width), nn.Linear(width, width)
        self.value, self.mix = nn.Linear(width, width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, config.intermediate_size),
            nn.GELU(),
            nn.Linear(config.intermediate_size, width),
        )
        self.norm1 = nn.LayerNorm(width, config.layer_norm_eps)
        self.norm2 = nn.LayerNorm(width, config.layer_norm_eps)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def __call__(self, x: Hidden[B, T, P], mask: Mask[B, T]) -> Hidden[B, T, P]:
        batch, length, width = x.shape
        heads, depth = self.heads, width // self.heads
        q = self.query(x).reshape((batch, length, heads, depth)).transpose(1, 2)
        k = self.key(x).reshape((batch, length, heads, depth)).transpose(1, 2)
        v = self.value(x).reshape((batch, length, heads, depth)).transpose(1, 2)
        mixed = nn.attention(q, k, v, mask[:, None, None]).transpose(1, 2).reshape(x.shape)
        x = self.norm1(x + self.dropout(self.mix(mixed)))
        return self.norm2(x + self.dropout(self.mlp(x)))


class Bert(nn.Module):
    def __init__(self, config: Config) -> None:
        self.word_embeddings = nn.Embedding(config.vocab_size, config.hidden_size)
        self.position_embeddings = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.token_type_embeddings = nn.Embedding(config.type_vocab_size, config.hidden_size)
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.blocks = [Block(config) for _ in range(config.num_hidden_layers)]

    def __call__(self, ids: Ids[B, T, P], mask: Mask[B, T]) -> Hidden[B, T, P]:
        places = self.position_embeddings.weight[: ids.shape[1]]
        x = self.norm(self.word_embeddings(ids) + places + self.token_type_embeddings.weight[0])
        for block in self.blocks:
            x = block(x, mask)
        return x


class Classifier(nn.Module):
    def __init__(self, bert: Bert, classes: Classes) -> None:
        self.bert = bert
        self.head = nn.Linear(bert.word_embeddings.embedding_dim, classes)

    def __call__(
        self, ids: Ids[B, T, P], mask: Mask[B, T]
    ) -> Tensor[tuple[B, Classes], f32, Cpu, P]:
        weights = mask.astype(f32)[:, :, None]
        return self.head((self.bert(ids, mask) * weights).sum(1) / weights.sum(1))


def fetched(model: str, name: str) -> Path:
    return Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))


def renamed(name: str) -> str | None:
    """Ours for one of BERT's. Its pooler and the heads of its pretraining are not used."""
    name = name.removeprefix("bert.").removeprefix("embeddings.")
    for old, new in {
        "encoder.layer": "blocks",
        "attention.self.": "",
        "attention.output.dense": "mix",
        "attention.output.LayerNorm": "norm1",
        "intermediate.dense": "mlp.0",
        "output.dense": "mlp.2",
        "output.LayerNorm": "norm2",
        "LayerNorm": "norm",
        "gamma": "weight",
        "beta": "bias",
    }.items():
        name = name.replace(old, new)
    return None if name.startswith(("pooler.", "cls.", "position_ids")) else name


def pretrained(model: str) -> Bert:
    given = json.loads(fetched(model, "config.json").read_bytes())
    if (given.get("model_type"), given.get("hidden_act")) != ("bert", "gelu"):
        raise SystemExit(f"{model}: this example runs a BERT with GELU")
    with nn.skip_init():
        bert = Bert(Config(**{name: given[name] for name in Config.__annotations__}))
    sg.load(fetched(model, "model.safetensors"), bert, rename=renamed)
    return bert


def tidy(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFC", cell).split())


def read_rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """Each row that is not empty, with the number of its last line."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [(reader.line_num, [tidy(cell) for cell in row]) for row in reader]
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num}: {error}. Check the quotes") from None
    return [(line, cells) for line, cells in rows if any(cells)]


def read_table(text: str, columns: list[str]) -> list[tuple[str, str]]:
    """The texts and the labels. The header is the first line that names both columns, and so it
    also tells the delimiter."""
    wanted, lines = [tidy(name).casefold() for name in columns], text.split("\n")
    headers = (
        (start, delimiter, names)
        for start, line in enumerate(lines[:50])
        for delimiter in ",;\t|"
        for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        if {*wanted} <= {*(names := [tidy(cell).casefold() for cell in cells])}
    )
    if (found := next(headers, None)) is None:
        raise ValueError(
            f"it has no header with the columns {' and '.join(columns)}, and starts with "
            f"{lines[0][:60]!r}. Add one, or pass --columns TEXT LABEL or --encoding"
        )
    start, delimiter, header = found
    if any(header.count(name) > 1 for name in wanted):
        raise ValueError(f"line {start + 1}: two columns have one name. Rename one")
    table: dict[int, tuple[str, str]] = {}
    for line, cells in read_rows("\n" * start + "\n".join(lines[start:]), delimiter):
        row = dict(zip(header, cells, strict=False))
        if any(cells[len(header) :]) or row.get(""):
            raise ValueError(f"line {line} has a cell under no name. Quote any {delimiter!r} in it")
        if not all(map(row.get, wanted)):
            raise ValueError(f"line {line} lacks its text or its label. Fill it in, or delete it")
        if [cell.casefold() for cell in cells] != header:
            table[line] = row[wanted[0]], row[wanted[1]]
    check_labels({line: label for line, (_, label) in table.items()})
    return list(table.values())


def check_labels(labels: dict[int, str]) -> None:
    """A slip of the hand would otherwise become a class of its own."""
    counts, spellings = Counter(labels.values()), dict[str, str]()
    for line, label in labels.items():
        if (first := spellings.setdefault(label.casefold(), label)) != label:
            raise ValueError(f"line {line} has the label {label!r} for {first!r}. Use one spelling")
    for line, label in labels.items():
        if counts[label] == 1:
            raise ValueError(f"only line {line} has the label {label!r}. Correct it, or add rows")
    if len(counts) < 2 or len(labels) < 5:
        raise ValueError("it needs at least five rows, and two different labels")


def read(path: Path, encoding: str, columns: list[str]) -> list[tuple[str, str]]:
    try:
        return read_table(path.read_text(encoding), columns)
    except UnicodeError as error:
        raise SystemExit(f"{path}: {error}. Name its encoding, as in --encoding cp1252") from None
    except (OSError, LookupError, ValueError, csv.Error) as error:
        raise SystemExit(f"cannot read {path}: {error}") from None


def padded(
    examples: list[Example],
) -> tuple[Tensor[tuple[Batch, Length], i64], Mask[Batch, Length], Tensor[tuple[Batch], i64]]:
    batch, length = Batch(len(examples)), Length(max(len(tokens) for tokens, _ in examples))
    ids = [tokens + [0] * (length - len(tokens)) for tokens, _ in examples]
    counts = sg.tensor([len(tokens) for tokens, _ in examples], (batch,), i64)
    labels = sg.tensor([label for _, label in examples], (batch,), i64)
    return sg.tensor(ids, (batch, length), i64), sg.arange(length)[None] < counts[:, None], labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--columns", nargs=2, default=["text", "label"], metavar=("TEXT", "LABEL"))
    parser.add_argument("--encoding", default="utf-8-sig", help="by default UTF-8")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--output", type=Path, default=Path("classifier.onnx"))
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--lr", type=float, default=1e-4)
    parser.add_argument("--workers", type=int, default=0)
    options = parser.parse_args()
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")

    table = read(options.table, options.encoding, options.columns)
    names = sorted({label for _, label in table})
    print(f"{len(table)} texts, with the labels {json.dumps(names)}")
    sg.seed(0)
    model = Classifier(pretrained(options.model), Classes(len(names)))
    settings = Tokenizer.from_file(str(fetched(options.model, "tokenizer.json")))
    longest = min(model.bert.position_embeddings.num_embeddings, 128)
    settings.padding, settings.truncation = None, Truncation(max_length=longest)
    tokenizer, order = settings.compile(), sg.randperm(len(table)).tolist()
    examples = [(tokenizer.encode(table[at][0]).ids, names.index(table[at][1])) for at in order]
    held_out, training = examples[: len(table) // 5], examples[len(table) // 5 :]

    loader = sg.data.Loader(training, 16, shuffle=True, workers=options.workers, collate=padded)
    steps = options.epochs * len(loader)
    opt = optim.AdamW(model, optim.cosine(options.lr, steps, warmup=steps // 10))
    for epoch in range(options.epochs):
        total = 0.0
        for ids, mask, labels in tqdm(loader, leave=False):
            loss = nn.cross_entropy(model(ids.trace(), mask), labels)
            grads = loss.backward()
            grads.clip_norm(1)
            opt.step(grads)
            total += loss.item() * len(labels)
        print(f"training loss in epoch {epoch + 1}: {total / len(training):.4f}")

    model.eval()
    ids, mask, _ = padded(training[:2])
    sg.export_onnx(options.output, model, ids, mask, dynamic=[{0: "batch", 1: "length"}] * 2)
    options.output.with_suffix(".labels.json").write_text(json.dumps(names))
    session = onnxruntime.InferenceSession(options.output)
    correct, difference = 0, 0.0
    for ids, mask, labels in sg.data.Loader(held_out, 32, collate=padded):
        logits = model(ids, mask)
        (theirs,) = session.run(None, {"ids": ids.numpy(), "mask": mask.numpy()})
        correct += int((logits.argmax(1) == labels).sum())
        difference = max(difference, float(np.abs(theirs - logits.numpy()).max()))
    print(f"held-out accuracy: {correct / len(held_out):.3f}")
    print(f"largest difference from ONNX Runtime: {difference:.6f}")
    assert difference < 1e-3


if __name__ == "__main__":
    try:
        main()
    except sg.CheckpointError as error:
        raise SystemExit(str(error)) from None
