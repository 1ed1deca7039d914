"""Predict a property of each graph with a message-passing network."""

import graphs
import numpy as np

import shapegrad as sg
from shapegrad import Tensor, nn, optim


def scatter(src: Tensor, index: Tensor, size: int, reduce: str = "sum"):
    out = sg.zeros((size, src.shape[1])).index_add(0, index, src)
    if reduce == "mean":
        count = sg.zeros((size,)).index_add(0, index, sg.ones((index.shape[0],)))
        out = out / count.clip(min=1).unsqueeze(-1)
    return out


class MessagePassing(nn.Module):
    aggr = "sum"

    def __call__(self, h, edge_index, edge_attr):
        src, dst = edge_index
        messages = self.message(h[dst], h[src], edge_attr)
        return self.update(h, scatter(messages, dst, h.shape[0], reduce=self.aggr))


class EdgeConv(MessagePassing):
    def __init__(self, hidden: int, edge_dim: int, msg_dim: int = 10):
        self.edge_mlp = nn.Sequential(nn.Linear(2 * hidden + edge_dim, msg_dim), nn.SiLU())
        self.node_mlp = nn.Linear(hidden + msg_dim, hidden)
        self.norm = nn.LayerNorm(hidden)

    def message(self, h_i, h_j, edge_attr):
        return self.edge_mlp(sg.concat([h_i, h_j - h_i, edge_attr], axis=-1))

    def update(self, h, incoming):
        return self.norm(h + self.node_mlp(sg.concat([h, incoming], axis=-1)).relu())


class Net(nn.Module):
    def __init__(self, node_dim: int, edge_dim: int, hidden: int = 12, num_layers: int = 2):
        self.encoder = nn.Linear(node_dim, hidden)
        self.convs = [EdgeConv(hidden, edge_dim) for _ in range(num_layers)]
        self.readout = nn.Sequential(
            nn.Linear(hidden * num_layers, hidden // 2), nn.ReLU(), nn.Linear(hidden // 2, 1)
        )

    def __call__(self, batch):
        h = self.encoder(batch.x)
        pooled = []
        for conv in self.convs:
            h = conv(h, batch.edge_index, batch.edge_attr)
            pooled.append(scatter(h, batch.graph_id, len(batch.y), reduce="mean"))
        return self.readout(sg.concat(pooled, axis=1)).reshape((-1,))


def main(batch_size=5, epochs=3):
    sg.seed(2)
    rng = np.random.default_rng(2)
    dataset = [graphs.random_ring(rng) for _ in range(22)]
    train_set, test_set = dataset[:14], dataset[14:]
    model = Net(graphs.NODE_FEATURES, graphs.EDGE_FEATURES)
    optimizer = optim.Adam(model, lr=5e-3)

    def loader(split):
        return (graphs.collate(split[i : i + batch_size]) for i in range(0, len(split), batch_size))

    for epoch in range(epochs):
        for batch in loader(train_set):
            pred = model(batch._replace(x=batch.x.trace()))
            optimizer.step(nn.smooth_l1_loss(pred, batch.y).backward(wrt=model))
        with sg.no_grad():
            error = sum((model(b) - b.y).abs().sum().item() for b in loader(test_set))
        print(f"epoch {epoch:02d}, test MAE {error / len(test_set):.4f}")


if __name__ == "__main__":
    main()
