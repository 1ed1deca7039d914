from shapegrad import nn


def conv_bn(in_planes, planes, kernel_size, stride=1):
    conv = nn.Conv2d(in_planes, planes, kernel_size, stride, padding=kernel_size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(planes))


class Block(nn.Module):
    expansion = 1

    def __init__(self, in_planes, planes, stride):
        self.downsample = None
        if stride != 1 or in_planes != planes * self.expansion:
            self.downsample = conv_bn(in_planes, planes * self.expansion, 1, stride)

    def __call__(self, x):
        identity = x
        out = self.residual(x)
        if self.downsample is not None:
            identity = self.downsample(x)
        out += identity
        return out.relu()


class BasicBlock(Block):
    def __init__(self, in_planes, planes, stride=1):
        super().__init__(in_planes, planes, stride)
        self.conv1 = conv_bn(in_planes, planes, 3, stride)
        self.conv2 = conv_bn(planes, planes, 3)

    def residual(self, x):
        return self.conv2(self.conv1(x).relu())


class Bottleneck(Block):
    expansion = 4

    def __init__(self, in_planes, planes, stride=1):
        super().__init__(in_planes, planes, stride)
        self.reduce = conv_bn(in_planes, planes, 1)
        self.conv = conv_bn(planes, planes, 3, stride)
        self.expand = conv_bn(planes, planes * self.expansion, 1)

    def residual(self, x):
        out = self.reduce(x).relu()
        out = self.conv(out).relu()
        return self.expand(out)


class ResNet(nn.Module):
    def __init__(self, block, widths, depths, num_classes=10):
        self.in_planes = widths[0]
        self.stem = conv_bn(3, self.in_planes, 3)
        self.stages = []
        for i, (width, depth) in enumerate(zip(widths, depths, strict=True)):
            self.stages.append(self._make_stage(block, width, depth, stride=1 if i == 0 else 2))
        self.fc = nn.Linear(widths[-1] * block.expansion, num_classes)

    def _make_stage(self, block, planes, depth, stride):
        layers = []
        for s in [stride] + [1] * (depth - 1):
            layers.append(block(self.in_planes, planes, s))
            self.in_planes = planes * block.expansion
        return nn.Sequential(*layers)

    def __call__(self, x):
        x = self.stem(x).relu()
        for stage in self.stages:
            x = stage(x)
        return self.fc(x.mean(axis=(2, 3)))
