"""Fine-tunes low-rank adapters of SmolLM2 (Hugging Face, Apache 2.0) on a text, and then generates.

The weights are downloaded from huggingface.co/HuggingFaceTB/SmolLM2-135M, 270 MB, unless --model
is a folder. They stay frozen, in 16 bits. Only the adapters are saved, and a second run resumes.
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
from shapegrad import Cpu, Tensor, f32, i64, nn, optim

# These sizes come from a file, so they have names and not numbers.
Vocabulary = NewType("Vocabulary", int)
Width = NewType("Width", int)
Inner = NewType("Inner", int)
Heads = NewType("Heads", int)
KeyHeads = NewType("KeyHeads", int)
HeadWidth = NewType("HeadWidth", int)
B = TypeVar("B", bound=int)
T = TypeVar("T", bound=int)
P = TypeVar("P", bound=sg.Tape)

Ids: TypeAlias = Tensor[tuple[B, T], i64, Cpu, P]
Hidden: TypeAlias = Tensor[tuple[B, T, Width], f32, Cpu, P]
Cache: TypeAlias = nn.KVCache[B, KeyHeads, int, HeadWidth]


@dataclass(frozen=True)
class Config:
    vocab_size: Vocabulary
    hidden_size: Width
    intermediate_size: Inner
    num_hidden_layers: int
    num_attention_heads: Heads
    num_key_value_heads: KeyHeads
    head_dim: HeadWidth
    rms_norm_eps: float
    rope_theta: float
    tie_word_embeddings: bool
    eos_token_id: int | list[int]

    @staticmethod
    def read(path: Path) -> "Config":
        given = json.loads(path.read_bytes())
        rope = given.get("rope_parameters") or given.get("rope_scaling") or {}
        kinds = given.get("model_type"), given.get("hidden_act")
        if kinds != ("llama", "silu") or rope.get("rope_type", rope.get("type")) not in (
            None,
            "default",
        ):
            raise SystemExit(f"{path}: this example runs a Llama with SiLU and unscaled positions")
        heads = given["num_attention_heads"]
        usual = {"head_dim": given["hidden_size"] // heads, "num_key_value_heads": heads}
        usual |= {"rope_theta": 10000.0, "tie_word_embeddings": False, "eos_token_id": []}
        values = usual | {name: x for name, x in (given | rope).items() if x is not None}
        return Config(**{name: values[name] for name in Config.__annotations__})


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        self.config = config
        width, depth = config.hidden_size, config.head_dim
        self.q_proj = nn.Linear(width, config.num_attention_heads * depth, bias=False)
        self.k_proj = nn.Linear(width, config.num_key_value_heads * depth, bias=False)
        self.v_proj = nn.Linear(width, config.num_key_value_heads * depth, bias=False)
        self.o_proj = nn.Linear(config.num_attention_heads * depth, width, bias=False)

    def __call__(self, x: Hidden[B, T, P], cache: Cache[B] | None) -> Hidden[B, T, P]:
        config, (batch, length, _) = self.config, x.shape
        heads, key_heads = config.num_attention_heads, config.num_key_value_heads
        q = self.q_proj(x).reshape((batch, length, heads, config.head_dim)).transpose(1, 2)
        k = self.k_proj(x).reshape((batch, length, key_heads, config.head_dim)).transpose(1, 2)
        v = self.v_proj(x).reshape((batch, length, key_heads, config.head_dim)).transpose(1, 2)
        positions = sg.arange(length) if cache is None else cache.positions(length)
        q = nn.rotary(q, positions, config.rope_theta)
        k = nn.rotary(k, positions, config.rope_theta)
        mixed = nn.attention(q, k, v, causal="end", grouped=True, cache=cache)
        return self.o_proj(mixed.transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self, width: Width, inner: Inner) -> None:
        self.gate_proj = nn.Linear(width, inner, bias=False)
        self.up_proj = nn.Linear(width, inner, bias=False)
        self.down_proj = nn.Linear(inner, width, bias=False)

    def __call__(self, x: Hidden[B, T, P]) -> Hidden[B, T, P]:
        return self.down_proj(self.gate_proj(x).silu() * self.up_proj(x))


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        self.input_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.self_attn = Attention(config)
        self.post_attention_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.mlp = Mlp(config.hidden_size, config.intermediate_size)

    def __call__(self, x: Hidden[B, T, P], cache: Cache[B] | None) -> Hidden[B, T, P]:
        x = x + self.self_attn(self.input_layernorm(x), cache)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    def __init__(self, config: Config) -> None:
        self.config = config
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = [Block(config) for _ in range(config.num_hidden_layers)]
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        if config.tie_word_embeddings:
            self.lm_head.weight = self.embed_tokens.weight

    def __call__(self, ids: Ids[B, T, P]) -> Tensor[tuple[B, T, Vocabulary], f32, Cpu, P]:
        x = self.embed_tokens(ids)
        for layer in self.layers:
            x = layer(x, None)
        return self.lm_head(self.norm(x))

    def loss(self, windows: Ids[B, T, P]) -> Tensor[tuple[()], f32, Cpu, P]:
        """Of predicting each next token."""
        return nn.cross_entropy(self(windows[:, :-1]), windows[:, 1:])

    def new_caches(self, batch: B, capacity: int) -> list[Cache[B]]:
        heads, depth = self.config.num_key_value_heads, self.config.head_dim
        return [nn.KVCache(batch, heads, capacity, depth) for _ in self.layers]

    def next_logits(
        self, ids: Tensor[tuple[B, T], i64], caches: list[Cache[B]]
    ) -> Tensor[tuple[B, Vocabulary]]:
        """Those after `ids`, which continue the text that is in the caches."""
        x = self.embed_tokens(ids)
        for layer, cache in zip(self.layers, caches, strict=True):
            x = layer(x, cache)
        return self.lm_head(self.norm(x[:, -1]))

    def generate(self, prompt: list[int], count: int) -> list[int]:
        """The likeliest token at each step, until one that ends the text."""
        ends, caches = self.config.eos_token_id, self.new_caches(1, len(prompt) + count)
        step, ids = sg.compile(self.next_logits), list(prompt)  # one capture serves every token
        logits = self.next_logits(sg.tensor([prompt], dtype=i64), caches)
        for _ in trange(count, unit="token"):
            ids.append(int(logits.argmax()))
            if ids[-1] in (ends if isinstance(ends, list) else [ends]):
                break
            logits = step(sg.tensor([ids[-1:]], dtype=i64), caches)
        return ids


def fetched(model: str, name: str) -> Path:
    return Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))


def pretrained(model: str) -> Llama:
    with nn.skip_init():
        llama = Llama(Config.read(fetched(model, "config.json")))
    folder = fetched(model, "model.safetensors").parent  # which may hold shards instead
    sg.load(folder, llama, rename=lambda name: name.removeprefix("model."), frozen=True)
    return llama


def read(path: Path, encoding: str) -> str:
    try:
        return path.read_text(encoding)
    except (OSError, LookupError) as error:
        raise SystemExit(f"cannot read {path}: {error}") from None
    except UnicodeError as error:
        raise SystemExit(f"{path}: {error}. Name its encoding, as in --encoding cp1252") from None


def fine_tune(model: Llama, tokens: list[int], options: argparse.Namespace) -> None:
    length: int = options.length
    if len(tokens) < 2 * (length + 1):
        raise SystemExit(
            f"{options.text} has {len(tokens)} tokens, and needs {2 * (length + 1)}: "
            "use a longer text, or a smaller --length"
        )
    # The last tenth, or up to 16 windows, is held out.
    text, held = sg.tensor(tokens, dtype=i64), min(max(len(tokens) // 10 // (length + 1), 1), 16)
    training, validation = text[: -held * (length + 1)], text[-held * (length + 1) :]

    def validation_loss() -> float:
        windows = validation.reshape((held, 1, length + 1))
        return sum(model.loss(window).item() for window in windows) / held

    sg.seed(0)
    nn.add_lora(model, ["q_proj", "k_proj", "v_proj", "o_proj"], options.rank, 2 * options.rank)
    opt = optim.AdamW(model, optim.cosine(options.lr, options.steps, warmup=options.steps // 10))
    if options.adapters.exists():
        sg.load(options.adapters, model, opt)  # which also resumes the random numbers
    print(f"validation loss after {opt.steps} steps: {validation_loss():.4f}")

    last = min(options.stop_at or options.steps, options.steps)
    if opt.steps >= last:
        return
    progress = trange(opt.steps, last, initial=opt.steps, total=last)
    for _ in progress:
        grads, total = None, 0.0
        for _ in range(options.accumulate):
            starts = sg.randint(0, len(training) - length, (options.batch, 1))
            with sg.matmul_precision(f32 if options.f32 else sg.bf16):
                loss = model.loss(training[starts + sg.arange(length + 1)[None]].trace())
            grads = (loss / options.accumulate).backward(into=grads)
            total += loss.item()
        assert grads is not None
        grads.clip_norm(1)
        opt.step(grads)
        progress.set_postfix(loss=f"{total / options.accumulate:.3f}", refresh=False)
        if opt.steps % 10 == 0 or opt.steps == last:
            sg.save(options.adapters, model, opt, trainable_only=True)
    print(f"validation loss after {opt.steps} steps: {validation_loss():.4f}")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, nargs="?", help="without one, it only generates")
    parser.add_argument("--encoding", default="utf-8-sig", help="by default UTF-8")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--adapters", type=Path, default=Path("adapters.safetensors"))
    parser.add_argument("--rank", type=positive, default=8)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--steps", type=positive, default=50)
    parser.add_argument("--stop-at", type=positive, help="pause after this step")
    parser.add_argument("--accumulate", type=positive, default=2, help="batches for each step")
    parser.add_argument("--batch", type=positive, default=2)
    parser.add_argument("--length", type=positive, default=128, help="tokens in a window")
    parser.add_argument("--f32", action="store_true", help="train without rounding to bf16")
    parser.add_argument("--prompt", default="Once upon a time")
    parser.add_argument("--tokens", type=positive, default=60)
    options = parser.parse_args()

    tokenizer = Tokenizer.from_file(str(fetched(options.model, "tokenizer.json"))).compile()
    prompt = tokenizer.encode(options.prompt).ids
    if not prompt:
        parser.error("the prompt is empty")
    model = pretrained(options.model)
    if options.text:
        fine_tune(model, tokenizer.encode(read(options.text, options.encoding)).ids, options)
    print(tokenizer.decode(model.generate(prompt, options.tokens)))


if __name__ == "__main__":
    try:
        main()
    except sg.CheckpointError as error:
        raise SystemExit(str(error)) from None
