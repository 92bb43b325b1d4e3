"""The process in which a peer runs: python -m harness.peer MODULE FUNCTION DATA OPTIONS."""

import importlib
import json
import sys

import numpy as np

from harness.datasets import Arrays

if __name__ == "__main__":
    module, function, data, options = sys.argv[1:]
    peer_function = getattr(importlib.import_module(module), function)
    timing = peer_function(Arrays(**np.load(data)), **json.loads(options))
    print(f"\n{timing.seconds}", "" if timing.quality is None else float(timing.quality))
