"""Describe any labelled cells by their features: markers, names and quality."""
