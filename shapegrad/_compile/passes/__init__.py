"""Each pass takes a graph and gives a better one. `memory` then places what is left."""

from shapegrad._compile.graph import Graph
from shapegrad._compile.passes.algebra import pool_before_relu, simplify
from shapegrad._compile.passes.chains import fuse_chains
from shapegrad._compile.passes.constants import fold_constants
from shapegrad._compile.passes.dead_code import remove_dead_code
from shapegrad._compile.passes.epilogues import fuse_epilogues
from shapegrad._compile.passes.repeats import merge_repeats


def optimised(graph: Graph) -> Graph:
    for improve in (
        remove_dead_code,
        fold_constants,
        merge_repeats,
        simplify,
        remove_dead_code,
        pool_before_relu,
        fuse_chains,
        fuse_epilogues,
    ):
        graph = improve(graph)
    return graph
