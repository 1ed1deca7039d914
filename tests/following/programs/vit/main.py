"""Train a small vision transformer with mixup, and report its top-k accuracy."""

import numpy as np
from config import ViTConfig
from model import ViT

import shapegrad as sg
from shapegrad import nn, optim


def mixup(x, y, num_classes, lam):
    y = sg.one_hot(y, num_classes)
    return lam * x + (1 - lam) * x.flip(0), lam * y + (1 - lam) * y.flip(0)


@sg.no_grad()
def evaluate(model, images, labels, topk=(1, 3)):
    _, pred = model.eval()(images).topk(max(topk), axis=1)
    hits = pred == labels.unsqueeze(1)
    return {k: hits[:, :k].any(axis=1).astype(sg.f32).mean().item() for k in topk}


def train(cfg, epochs=2, batch_size=8, n_train=21, n_val=11):
    rng = np.random.default_rng(42)
    images = sg.randn((n_train + n_val, cfg.channels, cfg.image_size, cfg.image_size))
    labels = sg.randint(0, cfg.num_classes, (n_train + n_val,))
    loader = sg.data.batches(images[:n_train], labels[:n_train], batch_size=batch_size)

    model = ViT(cfg)
    no_decay = [p for name, p in model.named_parameters() if p.ndim < 2 or name == "pos_embed"]
    lr = optim.cosine(3e-3, steps=epochs * len(loader), warmup=2)
    opt = optim.AdamW([model, optim.Group(no_decay, weight_decay=0)], lr=lr, weight_decay=0.05)
    for epoch in range(epochs):
        model.train()
        for x, y in loader:
            x, soft = mixup(x, y, cfg.num_classes, float(rng.beta(0.8, 0.8)))
            loss = nn.cross_entropy(model(x.trace()), soft)
            opt.step(loss.backward(wrt=model))
        print(epoch, round(loss.item(), 3), evaluate(model, images[n_train:], labels[n_train:]))


if __name__ == "__main__":
    sg.seed(42)
    train(ViTConfig(depth=2))
