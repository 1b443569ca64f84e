"""PLNMFG as an `Embedder`: its starting values, updates, objective and loop."""
