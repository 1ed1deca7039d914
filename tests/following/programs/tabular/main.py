"""Classify the rows of a table whose columns are known only once its files are read."""

import json
import tempfile
from pathlib import Path

import numpy as np
from prepare import write_dataset

import shapegrad as sg
from shapegrad import nn, optim


def read_dataset(root):
    with open(root / "meta.json") as f:
        meta = json.load(f)
    table = np.loadtxt(root / "table.csv", delimiter=",", skiprows=1, dtype=np.float32)
    return table[:, :-1], np.load(root / "codes.npy"), table[:, -1].astype(np.int64), meta


class Standardize(nn.Module):
    def __init__(self, sample):
        self.mean = nn.Buffer(sg.tensor(np.nanmean(sample, axis=0)))
        self.std = nn.Buffer(sg.tensor(np.nanstd(sample, axis=0)))

    def __call__(self, x):
        return sg.where(x.isnan(), 0.0, (x - self.mean) / self.std)


class TabularModel(nn.Module):
    def __init__(self, sample, cardinalities, hidden, n_classes):
        self.scaler = Standardize(sample)
        emb_dims = [min(8, (n + 1) // 2) for n in cardinalities]
        self.embeddings = [nn.Embedding(n, d) for n, d in zip(cardinalities, emb_dims, strict=True)]
        n_in = sample.shape[1] + sum(emb_dims)
        layers = []
        for n_out in hidden:
            layers.extend([nn.Linear(n_in, n_out), nn.BatchNorm1d(n_out), nn.ReLU()])
            n_in = n_out
        self.body = nn.Sequential(*layers, nn.Dropout(0.1))
        self.head = nn.Linear(n_in, n_classes)

    def __call__(self, x_num, x_cat):
        parts = [emb(x_cat[:, i]) for i, emb in enumerate(self.embeddings)]
        return self.head(self.body(sg.concat([self.scaler(x_num), *parts], axis=1)))


class Trainer:
    def __init__(self, model, class_weight, batch_size=16):
        self.model = model
        self.class_weight = sg.tensor(class_weight, dtype=sg.f32)
        self.batch_size = batch_size
        self.optimizer = optim.AdamW(model, lr=1e-2)

    def fit(self, *arrays, epochs):
        self.model.train()
        for _ in range(epochs):
            for batch in sg.data.batches(*arrays, batch_size=self.batch_size, shuffle=True):
                x_num, x_cat, y = map(sg.tensor, batch)
                logits = self.model(x_num.trace(), x_cat.trace())
                loss = nn.cross_entropy(logits, y, weight=self.class_weight)
                self.optimizer.step(loss.backward(wrt=self.model))
        return self

    def predict_proba(self, x_num, x_cat):
        self.model.eval()
        with sg.no_grad():
            return self.model(sg.tensor(x_num), sg.tensor(x_cat)).softmax(axis=1).numpy()


def main():
    sg.seed(0)
    with tempfile.TemporaryDirectory() as tmp:
        write_dataset(Path(tmp))
        X, codes, y, meta = read_dataset(Path(tmp))

    n_rows, n_features = X.shape
    n_classes = len(meta["classes"])
    print(f"{n_rows} rows, {n_features} numeric columns, {n_classes} classes")
    order = np.random.default_rng(0).permutation(n_rows)
    cut = int(0.75 * n_rows)
    train, test = order[:cut], order[cut:]

    model = TabularModel(X[train], list(meta["levels"].values()), meta["hidden"], n_classes)
    class_weight = len(train) / (n_classes * np.bincount(y[train], minlength=n_classes))
    trainer = Trainer(model, class_weight).fit(X[train], codes[train], y[train], epochs=3)

    predicted = trainer.predict_proba(X[test], codes[test]).argmax(axis=1)
    confusion = np.zeros((n_classes, n_classes), dtype=int)
    np.add.at(confusion, (y[test], predicted), 1)
    for name, row in zip(meta["classes"], confusion, strict=True):
        print(f"{name:>8}", row)


if __name__ == "__main__":
    main()
