"""Look again inside a cluster, with features and components of its own, for types that the joint space misses."""
