"""`shapegrad lsp`: a language server that shows shapes, and mistakes in them, in an editor.

`server.py` speaks the protocol. It hands each check to a new process (`worker.py`), so nothing that
a program does to mypy or to the follower can stop the server, or stay behind for the next check.
"""
