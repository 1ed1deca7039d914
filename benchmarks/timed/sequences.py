"""Bags of embeddings, the plain recurrent layer, and the cells."""

from timed.operation import Operation, with_and_without_backward

_BAGS = "ids = ids[:20000]; starts = lib.arange(0, 20000, 40); a = ids"
_FORWARD = [
    *(
        Operation(
            "m(a, starts)", [(50_000,)], layer=f"EmbeddingBag(50000, 64, mode='{x}')", setup=_BAGS
        )
        for x in ("mean", "max")
    ),
    Operation("m(a)[0]", [(32, 50, 128)], layer="RNN(128, 256, batch_first=True)"),
    Operation("m(a, (b, c))[0]", [(32, 128), (32, 256), (32, 256)], layer="LSTMCell(128, 256)"),
    *(
        Operation("m(a, b)", [(32, 128), (32, 256)], layer=f"{name}Cell(128, 256)")
        for name in ("GRU", "RNN")
    ),
]
OPERATIONS = with_and_without_backward(_FORWARD)
