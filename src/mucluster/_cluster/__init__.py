"""Graph, micro-clusters, merge scores and the merge tree, for both methods."""
