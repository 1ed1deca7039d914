"""`checked`: annotations are parsed once into patterns, and each call is matched against those."""
