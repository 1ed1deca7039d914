"""Train a basic and a bottleneck ResNet on random images."""

import numpy as np
from model import BasicBlock, Bottleneck, ResNet

import shapegrad as sg
from shapegrad import nn, optim

NUM_CLASSES = 7
BATCH_SIZE = 9
ARCHS = {
    "basic": (BasicBlock, [6, 10, 14], [2, 1, 1]),
    "bottleneck": (Bottleneck, [4, 5], [1, 2]),
}


def accuracy(net, images, labels):
    net.eval()
    with sg.no_grad():
        predicted = net(sg.tensor(images)).argmax(axis=1)
    return (predicted == sg.tensor(labels)).sum().item() / len(labels)


def main():
    sg.seed(0)
    rng = np.random.default_rng(0)
    images = rng.standard_normal((26, 3, 8, 8)).astype(np.float32)
    labels = rng.integers(0, NUM_CLASSES, size=26)
    loader = sg.data.batches(images[:15], labels[:15], batch_size=BATCH_SIZE, shuffle=True)

    for name, (block, widths, depths) in ARCHS.items():
        net = ResNet(block, widths, depths, num_classes=NUM_CLASSES)
        optimizer = optim.SGD(net, lr=0.05, momentum=0.9, weight_decay=5e-4)
        for epoch in range(2):
            net.train()
            for inputs, targets in loader:
                outputs = net(sg.tensor(inputs).trace())
                loss = nn.cross_entropy(outputs, sg.tensor(targets))
                optimizer.step(loss.backward(wrt=net))
            acc = accuracy(net, images[15:], labels[15:])
            print(f"{name} epoch {epoch}: loss {loss.item():.3f}, accuracy {acc:.2f}")


if __name__ == "__main__":
    main()
