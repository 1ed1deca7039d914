"""A head that the loss does not read costs no gradient."""

import shapegrad as sg
from shapegrad import nn

F32_BYTES = 4


class TwoHeads(nn.Module):
    def __init__(self) -> None:
        self.trunk = nn.Linear(64, 256)
        self.classifier = nn.Linear(256, 10)
        self.decoder = nn.Linear(256, 4096)


def main() -> None:
    model = TwoHeads()
    x, labels = sg.rand((32, 64)), sg.randint(0, 10, (32,))

    features = model.trunk(x.trace()).relu()
    logits, picture = model.classifier(features), model.decoder(features)  # both heads run
    grads = nn.cross_entropy(logits, labels).backward(wrt=model)  # the loss reads one

    spared = 0
    for name, parameter in model.named_parameters():
        size = parameter.size * F32_BYTES
        spared += 0 if parameter in grads else size
        verdict = "got a gradient" if parameter in grads else "no gradient"
        print(f"{name:<18} {parameter.shape!s:<12} {size:>10,} bytes  {verdict}")

    stats = grads.stats
    print(f"\ngradients allocated: {stats.allocations}, {stats.peak_bytes:,} bytes at the peak")
    print(
        f"never allocated: {spared:,} bytes for the decoder's parameters, "
        f"and {picture.size * F32_BYTES:,} for its output"
    )


if __name__ == "__main__":
    main()
