"""`Model`: a joint space, an embedder and a hierarchy, fitted together and applied together."""
