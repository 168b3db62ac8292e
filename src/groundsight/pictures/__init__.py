"""Picture sources, and the position, heading and intrinsics of each picture."""

import lazy_loader

# Import lazily: a no-op rerun only lists directories and must not pay for importing pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
