"""scUNC as an `Embedder`: the fusion network, its losses and its training."""
