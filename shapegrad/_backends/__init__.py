"""Where kernels run. Nothing here knows of tapes."""
