"""PLNMFG: initialisation, updates, objective and loop."""
