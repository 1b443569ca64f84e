"""`Hierarchy`: the one procedure that decides the clusters, for both methods."""
