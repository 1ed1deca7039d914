"""`sg.compile`. A call is captured as a graph of kernels, which `passes` improve and `replay` runs.
`guards` notices when a capture no longer holds. The rest of the library knows none of this."""
