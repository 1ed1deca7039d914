"""The typed surface: thin methods and functions over the operations.

The annotations here are what any checker sees. They say as much as plain typing can, and never
reject a correct program: a shape that they cannot compute is left unknown. The mypy plugin
replaces them with exact results.
"""

# An operation is one function, which `Tensor` also has as a method. So the class and the files of
# functions name each other, those as `t.Tensor`, and the class has to be the first to load.
from shapegrad._tensor import tensor as tensor
