"""A character LSTM trained by truncated backpropagation through time, and then sampled."""

import argparse
import math

from corpus import TEXT, Corpus, windows

import shapegrad as sg
from shapegrad import nn, optim


def get_args():
    p = argparse.ArgumentParser()
    p.add_argument("--embed", type=int, default=10)
    p.add_argument("--hidden", type=int, default=18)
    p.add_argument("--layers", type=int, default=2)
    p.add_argument("--streams", type=int, default=5)
    p.add_argument("--bptt", type=int, default=12)
    p.add_argument("--epochs", type=int, default=2)
    return p.parse_args()


class CharLSTM(nn.Module):
    def __init__(self, vocab_size: int, embed: int, hidden: int, layers: int, dropout=0.2):
        self.hidden, self.layers = hidden, layers
        self.embedding = nn.Embedding(vocab_size, embed)
        self.lstm = nn.LSTM(embed, hidden, num_layers=layers, dropout=dropout)
        self.drop = nn.Dropout(dropout)
        self.decoder = nn.Linear(hidden, vocab_size)

    def init_state(self, batch_size):
        shape = (self.layers, batch_size, self.hidden)
        return nn.LSTMState(sg.zeros(shape), sg.zeros(shape))

    def __call__(self, tokens, state=None):
        output, state = self.lstm(self.drop(self.embedding(tokens)), state)
        return self.decoder(self.drop(output)), state


def train(model, optimizer, ids, args):
    model.train()
    state = model.init_state(args.streams)
    for inputs, targets in windows(ids, args.streams, args.bptt):
        logits, state = model(inputs.trace(), state)
        grads = nn.cross_entropy(logits, targets).backward(wrt=model)
        grads.clip_norm(0.5)
        optimizer.step(grads)
        state = state.detach()


@sg.no_grad()
def perplexity(model, ids, bptt, streams=3):
    model.eval()
    state, total, count = None, 0.0, 0
    for inputs, targets in windows(ids, streams, bptt):
        logits, state = model(inputs, state)
        total += nn.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="sum").item()
        count += targets.size
    return math.exp(total / count)


@sg.no_grad()
def sample(model, corpus, prompt, length=16, temperature=0.8, top_k=6):
    tokens = corpus.encode(prompt)[None, :]
    logits, state = model(tokens)
    while tokens.shape[1] < length:
        last = logits[:, -1, :] / temperature
        best, _ = last.topk(top_k)
        probs = last.masked_fill(last < best[:, -1:], -math.inf).softmax(axis=-1)
        token = sg.multinomial(probs, 1)
        tokens = sg.concat([tokens, token], axis=1)
        logits, state = model(token, state)
    return "".join(corpus.itos[i] for i in tokens[0].tolist())


def main(args):
    sg.seed(4)
    corpus = Corpus(TEXT)
    model = CharLSTM(len(corpus), args.embed, args.hidden, args.layers)
    optimizer = optim.SGD(model, lr=2.0)
    for epoch in range(args.epochs):
        train(model, optimizer, corpus.train, args)
        print(f"| epoch {epoch} | valid ppl {perplexity(model, corpus.valid, args.bptt):6.2f}")
        optimizer.lr /= 2
    print(sample(model, corpus, prompt="the "))


if __name__ == "__main__":
    main(get_args())
