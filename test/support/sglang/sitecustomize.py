"""Runs first in each Python process of the tests of SGLang."""

import gc

# Most of a launch is imports, whose objects all live on, so collecting among them only costs time.
gc.set_threshold(1_000_000)
