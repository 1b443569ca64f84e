"""Array kernels that know nothing of cells or modalities."""
