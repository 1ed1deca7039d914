"""A graph attention network, which finds the communities of a graph from a few labelled nodes.

The graph is a list of edges. Each node weighs the edges that reach it by a softmax over just those,
which `at[].max` and `at[].add` compute for all nodes at once, whatever their degrees.
"""

import math
from typing import Generic, Literal as L, NamedTuple, NewType, TypeAlias, TypeVar

import shapegrad as sg
from shapegrad import Cpu, Tape, Tensor, f32, i64, nn, optim

Nodes = NewType("Nodes", int)
Edges = NewType("Edges", int)
In = TypeVar("In", bound=int)
Heads = TypeVar("Heads", bound=int)
Out = TypeVar("Out", bound=int)
T = TypeVar("T", bound=Tape)
Features: TypeAlias = Tensor[tuple[Nodes, L[8]], f32, Cpu, T]

NODES, DEGREE, LABELLED, STEPS = Nodes(600), 12, 90, 60


class Graph(NamedTuple):
    sources: Tensor[tuple[Edges], i64]
    targets: Tensor[tuple[Edges], i64]


def segment_softmax(
    scores: Tensor[tuple[Edges, Heads], f32, Cpu, T], targets: Tensor[tuple[Edges], i64]
) -> Tensor[tuple[Edges, Heads], f32, Cpu, T]:
    """A softmax over each set of edges that have one target."""
    shape = NODES, scores.shape[1]
    # With its own largest score taken away, no node's sum overflows or rounds to zero. A shift
    # does not change a softmax, so it needs no gradient.
    largest = sg.full(shape, -math.inf).at[targets].max(scores.detach())
    weights = (scores - largest[targets]).exp()
    return weights / sg.zeros(shape).at[targets].add(weights)[targets]


class GraphAttention(nn.Module, Generic[In, Heads, Out]):
    def __init__(self, inputs: In, heads: Heads, outputs: Out) -> None:
        self.project = nn.Linear(inputs, heads * outputs, bias=False)
        self.as_source = nn.Parameter(0.1 * sg.randn((heads, outputs)))
        self.as_target = nn.Parameter(0.1 * sg.randn((heads, outputs)))

    def __call__(
        self, x: Tensor[tuple[Nodes, In], f32, Cpu, T], graph: Graph
    ) -> Tensor[tuple[Nodes, Heads, Out], f32, Cpu, T]:
        sources, targets = graph
        h = self.project(x).reshape((NODES, *self.as_source.shape))
        scores = (h * self.as_source).sum(-1)[sources] + (h * self.as_target).sum(-1)[targets]
        weights = segment_softmax(scores.leaky_relu(0.2), targets)
        return sg.zeros_like(h).at[targets].add(weights.unsqueeze(-1) * h[sources])


class Network(nn.Module):
    def __init__(self) -> None:
        self.first: GraphAttention[L[8], L[4], L[4]] = GraphAttention(8, 4, 4)
        self.second: GraphAttention[L[16], L[1], L[3]] = GraphAttention(16, 1, 3)

    def __call__(self, x: Features[T], graph: Graph) -> Tensor[tuple[Nodes, L[3]], f32, Cpu, T]:
        hidden = self.first(x, graph).flatten(1).relu()  # the heads side by side
        return self.second(hidden, graph).mean(1)


def communities() -> tuple[Features[sg.NoneTape], Graph, Tensor[tuple[Nodes], i64]]:
    """Three of them. A node's own features say little, but most of its edges stay at home."""
    labels, edges = sg.arange(NODES) % 3, Edges(NODES * DEGREE)
    targets = sg.randint(0, NODES, (edges,)).at[:NODES].set(sg.arange(NODES))
    at_home = 3 * sg.randint(0, NODES // 3, (edges,)) + labels[targets]
    sources = (sg.rand((edges,)) < 0.7).where(at_home, sg.randint(0, NODES, (edges,)))
    sources = sources.at[:NODES].set(targets[:NODES])  # each node also has an edge to itself
    return sg.eye(3, 8)[labels] + sg.randn((NODES, 8)), Graph(sources, targets), labels


def train(x: Features[sg.NoneTape], graph: Graph, labels: Tensor[tuple[Nodes], i64]) -> Network:
    """Trains twins, one eagerly and one compiled, and checks that they keep in step."""
    eager, twin = Network(), Network()
    twin.load_state_dict(eager.state_dict())
    eager_opt, twin_opt = optim.Adam(eager, lr=0.02), optim.Adam(twin, lr=0.02)

    def step(model: Network, opt: optim.Adam) -> Tensor[tuple[()]]:
        loss = nn.cross_entropy(model(x.trace(), graph)[:LABELLED], labels[:LABELLED])
        opt.step(loss.backward(wrt=model))
        return loss.detach()

    compiled = sg.compile(step)
    for _ in range(STEPS):
        assert sg.allclose(step(eager, eager_opt), compiled(twin, twin_opt), atol=1e-4)
    assert compiled.captures == 1
    assert compiled.explain(twin, twin_opt).splitlines()[-1].startswith("It is replayed")
    return eager


def main() -> None:
    sg.seed(0)
    x, graph, labels = communities()

    # Scores this large would overflow a plain `exp`, and still each node's weights sum to 1.
    weights = segment_softmax(1000 * sg.randn((graph.targets.shape[0], 1)), graph.targets)
    assert sg.allclose(graph.targets.bincount(weights[:, 0]), sg.ones((NODES,)))

    def accuracy(scores: Tensor[tuple[Nodes, L[3]]]) -> float:
        return float(scores.argmax(1).eq(labels)[LABELLED:].mean())

    alone, attending = accuracy(x[:, :3]), accuracy(train(x, graph, labels)(x, graph))
    print(f"accuracy from a node's own features: {alone:.3f}")
    print(f"accuracy with attention to its neighbours: {attending:.3f}")
    assert attending > 0.9 > 0.7 > alone


if __name__ == "__main__":
    main()
