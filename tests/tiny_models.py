"""Folders like those of published models, with a few random weights under the published names."""

import json

import numpy as np

import shapegrad as sg

WORDS = "the quick brown fox jumps over lazy dog good great fine bad awful poor".split()  # noqa: SIM905


def _write(folder, config, shapes, dtype):
    rng = np.random.default_rng(0)
    weights = {
        name: sg.tensor(
            0.3 * rng.standard_normal(shape) + ("norm.weight" in name.lower()), dtype=dtype
        )
        for name, shape in shapes.items()
    }
    words = {"type": "WordLevel", "vocab": {x: at for at, x in enumerate(["?", *WORDS])}}
    tokenizer = {"model": words | {"unk_token": "?"}, "pre_tokenizer": {"type": "Whitespace"}}
    folder.mkdir(exist_ok=True)
    sg.save_tensors(folder / "model.safetensors", weights)
    (folder / "config.json").write_text(json.dumps(config | {"vocab_size": len(WORDS) + 1}))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def llama(folder, tied=True):
    config = {"model_type": "llama", "hidden_act": "silu", "hidden_size": 24, "rms_norm_eps": 1e-5}
    config |= {"intermediate_size": 20, "num_hidden_layers": 2, "num_attention_heads": 6}
    config |= {"num_key_value_heads": 2, "rope_theta": 100, "tie_word_embeddings": tied}
    block = {"input_layernorm": 24, "post_attention_layernorm": 24, "mlp.down_proj": (24, 20)}
    block |= {"mlp.gate_proj": (20, 24), "mlp.up_proj": (20, 24)}
    block |= {f"self_attn.{x}_proj": (8 if x in "kv" else 24, 24) for x in "qkvo"}
    shapes = {f"model.layers.{n}.{name}.weight": x for n in (0, 1) for name, x in block.items()}
    shapes |= {"model.embed_tokens.weight": (len(WORDS) + 1, 24), "model.norm.weight": 24}
    shapes |= {} if tied else {"lm_head.weight": (len(WORDS) + 1, 24)}
    return _write(folder, config, shapes, sg.bf16)


def bert(folder):
    config = {"model_type": "bert", "hidden_act": "gelu", "hidden_size": 12, "type_vocab_size": 2}
    config |= {"intermediate_size": 20, "num_hidden_layers": 2, "num_attention_heads": 3}
    config |= {"max_position_embeddings": 9, "layer_norm_eps": 1e-12, "hidden_dropout_prob": 0.1}
    block = {f"attention.self.{x}": (12, 12) for x in ("query", "key", "value")}
    block |= {"attention.output.dense": (12, 12), "attention.output.LayerNorm": (12,)}
    block |= {"intermediate.dense": (20, 12), "output.dense": (12, 20), "output.LayerNorm": (12,)}
    layers = {f"encoder.layer.{n}.{name}": x for n in (0, 1) for name, x in block.items()}
    layers |= {"embeddings.LayerNorm": (12,), "pooler.dense": (12, 12)}
    shapes = {f"{name}.weight": x for name, x in layers.items()}
    shapes |= {f"{name}.bias": x[0] for name, x in layers.items()}
    rows = {"word": len(WORDS) + 1, "position": 9, "token_type": 2}
    shapes |= {f"embeddings.{name}_embeddings.weight": (n, 12) for name, n in rows.items()}
    return _write(folder, config, shapes, sg.f32)


def reviews(count):
    """A CSV in which one word of each text gives its label. Some are too long for the model."""
    rng, rows = np.random.default_rng(0), ["text,label"]
    for at in range(count):
        words = [rng.choice(WORDS[8:11] if at % 2 else WORDS[11:]), *rng.choice(WORDS[:8], at % 11)]
        rows.append(f"{' '.join(words)},{'liked' if at % 2 else 'disliked'}")
    return "\n".join(rows) + "\n"
