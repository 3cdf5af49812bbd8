"""Tree Markov models and tree kernels on JAX.

Names load on first use, so that reading a file or asking for `--help` does not wait for JAX.
`__init__.pyi` is the list of them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
