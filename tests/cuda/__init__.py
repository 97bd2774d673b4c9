"""Tests of CUDA models, on the emulated driver."""

import pkgutil

# NVIDIA's bindings, which torch imports, are also in a package of this name.
__path__ = pkgutil.extend_path(__path__, __name__)
