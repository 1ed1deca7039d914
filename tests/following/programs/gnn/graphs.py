from collections import namedtuple

import numpy as np

import shapegrad as sg

NODE_FEATURES = 7
EDGE_FEATURES = 3

Batch = namedtuple("Batch", "x edge_index edge_attr graph_id y")


def random_ring(rng):
    n = int(rng.integers(4, 9))
    nodes = np.arange(n)
    ring = np.stack([nodes, np.roll(nodes, 1)])
    edges = np.concatenate([ring, ring[::-1]], axis=1)
    x = rng.normal(size=(n, NODE_FEATURES))
    return {"x": x, "edges": edges, "attr": rng.random((2 * n, EDGE_FEATURES)), "y": x.max()}


def collate(graphs):
    """Join graphs into one disconnected graph."""
    edges, graph_id, offset = [], [], 0
    for i, g in enumerate(graphs):
        edges.append(g["edges"] + offset)
        graph_id.extend([i] * len(g["x"]))
        offset += len(g["x"])
    return Batch(
        x=sg.tensor(np.vstack([g["x"] for g in graphs]), dtype=sg.f32),
        edge_index=sg.tensor(np.hstack(edges)),
        edge_attr=sg.tensor(np.vstack([g["attr"] for g in graphs]), dtype=sg.f32),
        graph_id=sg.tensor(graph_id),
        y=sg.tensor([g["y"] for g in graphs], dtype=sg.f32),
    )
