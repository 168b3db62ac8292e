"""Datasets, splits, metrics and model files, shared by all classification methods."""
