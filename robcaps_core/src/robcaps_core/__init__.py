"""The core of robcaps: interfaces, the registry, and the evaluation and training loops.

The public names are listed in `__init__.pyi` and imported on first use, so that listing plugins needs no torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
