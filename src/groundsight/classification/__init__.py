"""Prediction of each object's use from embeddings, and evaluation of the methods."""
