"""Generalized empirical likelihood with CVXPY. The public names are in ``__init__.pyi``."""

import lazy_loader

# Names load on first use, so that `gelcvx --help` and `gelcvx verify` never import CVXPY.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
