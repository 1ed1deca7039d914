"""The typed surface: thin methods and functions over the operations.

The annotations here are what any checker sees. They say as much as plain typing can, and never
reject a correct program: a shape that they cannot compute is left unknown. The mypy plugin
replaces them with exact results.
"""
