"""Generates text with GPT-2 (OpenAI, modified MIT licence), from its published weights.

They are downloaded from huggingface.co/openai-community/gpt2, 550 MB, unless --model is a folder.
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from typing import NewType, TypeAlias, TypeVar

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tqdm import trange

import shapegrad as sg
from shapegrad import Cpu, Tensor, f32, i64, nn

# These sizes come from a file, so they have names and not numbers.
Width = NewType("Width", int)
Vocabulary = NewType("Vocabulary", int)
B = TypeVar("B", bound=int)
T = TypeVar("T", bound=int)
P = TypeVar("P", bound=sg.Tape)

Hidden: TypeAlias = Tensor[tuple[B, T, Width], f32, Cpu, P]


@dataclass
class Config:
    vocab_size: Vocabulary
    n_positions: int
    n_embd: Width
    n_head: int
    n_layer: int


class Block(nn.Module):
    def __init__(self, width: Width, heads: int) -> None:
        self.ln_1, self.ln_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = nn.MultiheadAttention(width, heads)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def __call__(self, x: Hidden[B, T, P]) -> Hidden[B, T, P]:
        x = x + self.attn(self.ln_1(x), causal=True)
        return x + self.mlp(self.ln_2(x))


class Gpt2(nn.Module):
    def __init__(self, config: Config) -> None:
        self.wte = nn.Embedding(config.vocab_size, config.n_embd)
        self.wpe = nn.Embedding(config.n_positions, config.n_embd)
        self.h = [Block(config.n_embd, config.n_head) for _ in range(config.n_layer)]
        self.ln_f = nn.LayerNorm(config.n_embd)

    def __call__(
        self, ids: Tensor[tuple[B, T], i64, Cpu, P]
    ) -> Tensor[tuple[B, T, Vocabulary], f32, Cpu, P]:
        x = self.wte(ids) + self.wpe(sg.arange(ids.shape[1]).retaped(ids))
        for block in self.h:
            x = block(x)
        return nn.linear(self.ln_f(x), self.wte.weight)

    def next_token(self, ids: list[int], temperature: float) -> int:
        logits = self(sg.tensor([ids[-self.wpe.num_embeddings :]], dtype=i64))[0, -1]
        if not temperature:
            return int(logits.argmax())
        best, tokens = logits.topk(min(40, len(logits)))
        return int(tokens[(best / temperature).softmax().multinomial(1)])


def fetched(model: str, name: str) -> Path:
    return Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))


def pretrained(model: str) -> Gpt2:
    sizes = json.loads(fetched(model, "config.json").read_bytes())
    gpt = Gpt2(Config(**{name: sizes[name] for name in Config.__annotations__}))
    renamed = {
        "transformer.": "",
        "attn.c_attn.": "attn.in_proj_",
        "attn.c_proj": "attn.out_proj",
        "mlp.c_fc": "mlp.0",
        "mlp.c_proj": "mlp.2",
    }
    state = {}
    for name, tensor in sg.load_tensors(fetched(model, "model.safetensors")).items():
        if not name.endswith((".attn.bias", ".attn.masked_bias")):  # the causal mask
            tensor = tensor.T if ".c_" in name else tensor  # its products are stored transposed
            for old, new in renamed.items():
                name = name.replace(old, new)
            state[name] = tensor
    gpt.load_state_dict(state)
    return gpt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="Alan Turing theorized that computers would")
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--tokens", type=int, default=20)
    parser.add_argument("--temperature", type=float, default=0.0, help="0 takes the likeliest")
    options = parser.parse_args()

    tokenizer = Tokenizer.from_file(str(fetched(options.model, "tokenizer.json"))).compile()
    ids = tokenizer.encode(options.prompt).ids
    if not ids:
        parser.error("the prompt is empty")
    gpt = pretrained(options.model)
    for _ in trange(options.tokens, unit="token"):
        ids.append(gpt.next_token(ids, options.temperature))
    print(tokenizer.decode(ids))


if __name__ == "__main__":
    main()
