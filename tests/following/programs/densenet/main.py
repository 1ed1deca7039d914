"""A DenseNet with bottleneck layers and compression, configured from the command line."""

import argparse
import math

import numpy as np

import shapegrad as sg
from shapegrad import nn, optim

parser = argparse.ArgumentParser(description="DenseNet-BC")
parser.add_argument("--growth-rate", type=int, default=4)
parser.add_argument("--blocks", type=int, nargs="+", default=[3, 2])
parser.add_argument("--reduction", type=float, default=0.5)
parser.add_argument("--num-classes", type=int, default=5)
parser.add_argument("--image-size", type=int, default=12)
parser.add_argument("-b", "--batch-size", type=int, default=7)
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--lr", type=float, default=0.1)


class DenseLayer(nn.Module):
    def __init__(self, n_channels, growth_rate, bn_size=2):
        inner = bn_size * growth_rate
        self.norm1 = nn.BatchNorm2d(n_channels)
        self.conv1 = nn.Conv2d(n_channels, inner, kernel_size=1, bias=False)
        self.norm2 = nn.BatchNorm2d(inner)
        self.conv2 = nn.Conv2d(inner, growth_rate, kernel_size=3, padding=1, bias=False)

    def __call__(self, features):
        x = sg.concat(features, axis=1)
        x = self.conv1(sg.relu(self.norm1(x)))
        return self.conv2(sg.relu(self.norm2(x)))


class DenseBlock(nn.Module):
    def __init__(self, n_layers, n_channels, growth_rate):
        self.layers = [
            DenseLayer(n_channels + i * growth_rate, growth_rate) for i in range(n_layers)
        ]

    def __call__(self, x):
        features = [x]
        for layer in self.layers:
            features.append(layer(features))
        return sg.concat(features, axis=1)


def transition(n_in, n_out):
    return nn.Sequential(
        nn.BatchNorm2d(n_in), nn.ReLU(), nn.Conv2d(n_in, n_out, 1, bias=False), nn.AvgPool2d(2)
    )


class DenseNet(nn.Module):
    def __init__(self, growth_rate, block_config, reduction, num_classes):
        n_channels = 2 * growth_rate + 2
        layers = [nn.Conv2d(3, n_channels, 3, padding=1, bias=False)]
        for i, n_layers in enumerate(block_config):
            layers.append(DenseBlock(n_layers, n_channels, growth_rate))
            n_channels += n_layers * growth_rate
            if i != len(block_config) - 1:
                n_out = math.floor(n_channels * reduction)
                layers.append(transition(n_channels, n_out))
                n_channels = n_out
        layers += [nn.BatchNorm2d(n_channels), nn.ReLU()]
        self.features = nn.Sequential(*layers)
        self.classifier = nn.Linear(n_channels, num_classes)

    def __call__(self, x):
        out = self.features(x)
        out = nn.avg_pool2d(out, out.shape[-1])
        return self.classifier(out.reshape((out.shape[0], -1)))


def fake_split(n, args):
    pixels = np.random.randint(0, 256, (n, args.image_size, args.image_size, 3), dtype=np.uint8)
    x = sg.tensor(pixels).astype(sg.f32).permute((0, 3, 1, 2)) / 255
    mean = sg.tensor([0.5, 0.45, 0.4]).reshape((3, 1, 1))
    y = sg.tensor(np.random.randint(0, args.num_classes, n))
    return sg.data.batches((x - mean) / 0.25, y, batch_size=args.batch_size)


def run_epoch(model, loader, optimizer=None):
    total_loss, errors, seen = 0.0, 0, 0
    for data, target in loader:
        output = model(data if optimizer is None else data.trace())
        loss = nn.cross_entropy(output, target)
        if optimizer is not None:
            optimizer.step(loss.backward(wrt=model))
        total_loss += loss.item() * data.shape[0]
        errors += output.argmax(axis=1).ne(target).sum().item()
        seen += data.shape[0]
    return total_loss / seen, errors / seen


def main():
    args = parser.parse_args()
    np.random.seed(1)
    sg.seed(1)
    train_loader, test_loader = fake_split(16, args), fake_split(9, args)
    model = DenseNet(args.growth_rate, args.blocks, args.reduction, args.num_classes)
    print("parameters:", sum(p.size for p in model.parameters()))
    schedule = optim.step_decay(args.lr, every=len(train_loader))
    optimizer = optim.SGD(model, lr=schedule, momentum=0.9, nesterov=True)
    for epoch in range(1, args.epochs + 1):
        train_loss, _ = run_epoch(model.train(), train_loader, optimizer)
        with sg.no_grad():
            test_loss, error = run_epoch(model.eval(), test_loader)
        print(f"epoch {epoch}: train {train_loss:.3f} test {test_loss:.3f} error {error:.0%}")


if __name__ == "__main__":
    main()
