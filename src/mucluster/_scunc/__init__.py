"""scUNC: the fusion network, its losses and its training loop."""
