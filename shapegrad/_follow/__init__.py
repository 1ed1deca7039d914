"""Follows plain code: an abstract interpreter over the syntax tree.

What a program computes from its own constants is an ordinary Python value here, a tensor is an
abstract one, and the library's own code runs on those. Everything else is `Unknown`. No code of the
user's is ever compiled or imported, and nothing that can touch a file is within its reach.
"""
