"""`run.py SCRIPT FOLDER...` runs each script on its folder. They share their imports."""

import gc
import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    # The imports make millions of objects that stay, and each full collection visits them all.
    gc.set_threshold(100_000)
    for script, folder in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        sys.argv = [str(Path(__file__).with_name(script)), folder]
        runpy.run_path(sys.argv[0], run_name="__main__")
    # Or the exit would visit them again.
    gc.freeze()
