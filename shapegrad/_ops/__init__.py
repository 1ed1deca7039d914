"""The operations, on core values: a file to a family, each derivative beside its function.

A derivative rule is written in these same operations, which gives every order on every device.
"""
