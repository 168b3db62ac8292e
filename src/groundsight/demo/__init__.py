"""A small synthetic town with known geometry and building uses."""
