"""`export_onnx`. Start with `export.py`, and then read `tracing.py` and one file of `forms/`."""
