"""Files of tensors, and checkpoints in them. Nothing here runs code from a file."""
