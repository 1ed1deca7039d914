"""Each pass takes a graph and gives a better one. `memory` then places what is left."""

from shapegrad._compile.graph import Graph
from shapegrad._compile.passes.algebra import pool_before_relu, simplify
from shapegrad._compile.passes.constants import fold_constants
from shapegrad._compile.passes.dead_code import remove_dead_code
from shapegrad._compile.passes.epilogues import fuse_epilogues
from shapegrad._compile.passes.fusion import fuse_elementwise
from shapegrad._compile.passes.messages import fuse_messages
from shapegrad._compile.passes.norms import fuse_convolution_epilogues, fuse_norm_activations
from shapegrad._compile.passes.stacking import stack_gradient_terms
from shapegrad._compile.passes.subexpressions import eliminate_common_subexpressions


def optimised(graph: Graph) -> Graph:
    for improve in (
        remove_dead_code,
        fold_constants,
        eliminate_common_subexpressions,
        simplify,
        remove_dead_code,
        pool_before_relu,
        fuse_norm_activations,
        fuse_convolution_epilogues,
        fuse_messages,
        stack_gradient_terms,
        fuse_elementwise,
        fuse_epilogues,
    ):
        graph = improve(graph)
    return graph
