"""A small run with all that a checkpoint must carry: `python resumable.py FILE STEPS`."""

import sys
from pathlib import Path

import shapegrad as sg
from shapegrad import distributed, nn, optim


def made():
    model = nn.Sequential(nn.Embedding(5, 3), nn.BatchNorm1d(3), nn.Dropout(0.3), nn.Linear(3, 5))
    model[3].weight = model[0].weight
    groups = [model, optim.Group(model[1], lr=optim.cosine(0.1, 12, warmup=2))]
    return model, optim.AdamW(groups, lr=0.05)


def train(model, opt, steps):
    while opt.steps < steps:
        ids = sg.randint(0, 5, (16,))
        grads = nn.cross_entropy(model(ids.trace()), (ids + 1) % 5).backward()
        distributed.average_gradients(grads, model)
        opt.step(grads)
        opt.lr *= 0.9


if __name__ == "__main__":
    path, (model, opt) = Path(sys.argv[1]), made()
    sg.load(path, model, opt)
    train(model, opt, int(sys.argv[2]))
    sg.save(path, model, opt)
