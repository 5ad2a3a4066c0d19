"""Reinforcement learning for dialogue as pure, jit-compiled JAX functions."""

import lazy_loader

__version__ = "0.2.0"
# `__init__.pyi` lists the names. Each is imported on first use, so `--help` does not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
