"""The SigLIP encoder family."""
