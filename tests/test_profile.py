"""`sg.profile`."""

import pytest

import shapegrad as sg
from shapegrad import nn, optim


def test_rows_by_operation_and_direction(device):
    model = nn.Sequential(nn.Linear(8, 4, device=device), nn.LayerNorm(4, device=device))
    opt, x = optim.SGD(model), sg.ones((3, 8), device=device)
    with sg.profile() as p:
        for _ in range(2):
            opt.step(model(x.trace()).mean().backward(wrt=model))
    rows = {(row.operation, row.direction): row for row in p.rows}
    for operation in ("linear", "LayerNorm", "mean"):
        for direction in ("forward", "backward"):
            assert rows[operation, direction].calls == 2
            assert rows[operation, direction].seconds > 0
    assert (
        rows["linear", "forward"].flops == rows["linear", "backward"].flops == 2 * (2 * 3 * 8 * 4)
    )
    assert rows["linear", "forward"].bytes == 2 * 4 * (24 + 32 + 4 + 12)
    assert (rows["sgd", ""].calls, ("rsqrt", "") in rows) == (2, False)
    assert sum(row.seconds for row in p.rows) < p.seconds
    assert str(p).split()[:7] == ["operation", "pass", "calls", "ms", "share", "GFLOP/s", "MB"]


def test_it_sees_the_kernels_of_a_compiled_function():
    f, x = sg.compile(lambda x: (x @ x).relu()), sg.ones((4, 4))
    f(x)
    with sg.profile() as p:
        assert f(x).sum().item() == 64
    assert [row.flops for row in p.rows if row.operation == "linear_chain"] == [128]


def test_it_ends_with_its_block():
    with pytest.raises(sg.ShapeError), sg.profile() as p:
        sg.ones((2,)).exp() + sg.ones((3,))
    sg.ones((2,)).sin()
    assert {"exp", "sin"} & {row.operation for row in p.rows} == {"exp"}
