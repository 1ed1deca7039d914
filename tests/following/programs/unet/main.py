"""Segment rectangles with a U-Net, trained on cross-entropy plus a Dice loss."""

import numpy as np
from segmentation import Rectangles, UNet

import shapegrad as sg
from shapegrad import Tensor, nn, optim

HEIGHT, WIDTH, N_CLASSES = 12, 14, 3


def load(dataset, indices, batch_size=5):
    for start in range(0, len(indices), batch_size):
        samples = [dataset[i] for i in indices[start : start + batch_size]]
        yield {key: sg.tensor(np.stack([s[key] for s in samples])) for key in samples[0]}


def dice(logits: Tensor, mask: Tensor, eps: float = 1e-6) -> Tensor:
    probs = logits.softmax(axis=1)
    target = sg.one_hot(mask, logits.shape[1]).permute((0, 3, 1, 2))
    overlap = (probs * target).sum(axis=(0, 2, 3))
    return (2 * overlap / ((probs + target).sum(axis=(0, 2, 3)) + eps)).mean()


sg.seed(3)
dataset = Rectangles(HEIGHT, WIDTH, N_CLASSES)
net = UNet(in_channels=1, n_classes=N_CLASSES)
optimizer = optim.RMSprop(net, lr=1e-3, momentum=0.9)

for epoch in range(2):
    for batch in load(dataset, range(9)):
        logits = net(batch["image"].trace())
        loss = nn.cross_entropy(logits.permute((0, 2, 3, 1)), batch["mask"])
        loss += 1 - dice(logits, batch["mask"])
        optimizer.step(loss.backward(wrt=net))
    with sg.no_grad():
        scores = [dice(net(b["image"]), b["mask"]).item() for b in load(dataset, range(9, 16))]
    print(f"epoch {epoch}: validation Dice {np.mean(scores):.3f}")
