"""Runs first in each Python process of the tests of vLLM."""

import ctypes
import gc
import sysconfig
from pathlib import Path

# Most of a launch is imports, whose objects all live on, so collecting among them only costs time.
gc.set_threshold(1_000_000)

# NIXL's wheel and conda-forge's PyTorch each bring a protobuf, and the process crashes unless NIXL's loads first.
for library in Path(sysconfig.get_path("platlib")).glob("nixl_cu12/_bindings*.so"):
    ctypes.CDLL(str(library))
