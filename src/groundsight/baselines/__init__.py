"""The CNN baselines of the two reference papers, and their trainer. Requires the `torch` extra."""
