"""Compare a clustering with known labels."""

from ._agreement import accuracy, ami, ari, nmi, purity, type_f1

__all__ = ["accuracy", "ami", "ari", "nmi", "purity", "type_f1"]
