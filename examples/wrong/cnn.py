import shapegrad as sg
from shapegrad import nn


class Cnn(nn.Module):
    def __init__(self, channels):
        self.conv = nn.Conv2d(1, channels, 3)
        self.head = nn.Linear(channels * 14 * 14, 10)

    def __call__(self, x):
        x = nn.max_pool2d(self.conv(x).relu(), 2)
        return self.head(x.flatten(1))  # error: expected 1568 input features, got 1352


Cnn(8)(sg.zeros((32, 1, 28, 28)))
