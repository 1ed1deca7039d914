import math

import shapegrad as sg
from shapegrad import nn


class SelfAttention(nn.Module):
    def __init__(self, config):
        d = config["hidden_size"]
        self.n_heads = config["num_heads"]
        self.d_head = d // self.n_heads
        self.projections = {name: nn.Linear(d, d) for name in ("query", "key", "value")}
        self.output = nn.Linear(d, d)
        self.dropout = nn.Dropout(config["dropout"])

    def split_heads(self, x):
        return x.reshape((*x.shape[:-1], self.n_heads, self.d_head)).transpose(1, 2)

    def __call__(self, x, bias):
        q, k, v = (self.split_heads(proj(x)) for proj in self.projections.values())
        scores = sg.matmul(q, k.transpose(-2, -1)) / math.sqrt(self.d_head)
        probs = self.dropout(sg.softmax(scores + bias, axis=-1))
        context = sg.einsum("bhqk,bhkd->bqhd", probs, v)
        return self.output(context.flatten(2))


class EncoderLayer(nn.Module):
    def __init__(self, config):
        d, d_ff = config["hidden_size"], config["intermediate_size"]
        self.attention = SelfAttention(config)
        self.ff_in, self.ff_out = nn.Linear(d, d_ff), nn.Linear(d_ff, d)
        self.norms = [nn.LayerNorm(d) for _ in range(2)]

    def __call__(self, x, bias):
        x = self.norms[0](x + self.attention(x, bias))
        return self.norms[1](x + self.ff_out(sg.gelu(self.ff_in(x))))


class Bert(nn.Module):
    def __init__(self, config):
        self.words = nn.Embedding(config["vocab_size"], config["hidden_size"], padding_idx=0)
        self.positions = nn.Embedding(config["max_positions"], config["hidden_size"])
        self.norm = nn.LayerNorm(config["hidden_size"])
        self.layers = [EncoderLayer(config) for _ in range(config["num_layers"])]

    def __call__(self, input_ids, attention_mask):
        position_ids = sg.arange(input_ids.shape[1]).retaped(input_ids)
        hidden = self.norm(self.words(input_ids) + self.positions(position_ids))
        bias = (1.0 - attention_mask[:, None, None, :].astype(hidden.dtype)) * -1e4
        for layer in self.layers:
            hidden = layer(hidden, bias)
        return hidden


class MaskedLM(nn.Module):
    def __init__(self, config):
        d = config["hidden_size"]
        self.bert = Bert(config)
        self.transform = nn.Sequential(nn.Linear(d, d), nn.GELU(), nn.LayerNorm(d))
        self.bias = nn.Parameter(sg.zeros((config["vocab_size"],)))

    def __call__(self, input_ids, attention_mask, labels=None):
        hidden = self.transform(self.bert(input_ids, attention_mask))
        out = {"logits": hidden @ self.bert.words.weight.T + self.bias}
        if labels is not None:
            out["loss"] = nn.cross_entropy(out["logits"], labels, ignore_index=-100)
        return out
