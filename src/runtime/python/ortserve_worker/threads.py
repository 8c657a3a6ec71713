"""Keeps PyTorch within the model's share of the cores."""

from __future__ import annotations

import os
import sys

FRAMEWORKS = (
    "torch",
    "tensorflow",
    "jax",
    "onnxruntime",
    "openvino",
    "sklearn",
    "xgboost",
)


def uses_cores() -> bool:
    return any(name in sys.modules for name in FRAMEWORKS)


class ThreadLimit:
    """Made after the load. It never goes above what the handler, or PyTorch, had chosen by then."""

    def __init__(self) -> None:
        is_operators = {"OMP_NUM_THREADS", "MKL_NUM_THREADS"} & os.environ.keys()
        torch = None if is_operators else sys.modules.get("torch")
        self._torch = torch if hasattr(torch, "get_num_threads") else None
        self._most = self._current = self._torch.get_num_threads() if self._torch else 0

    def set(self, threads: int) -> None:
        threads = min(threads, self._most)
        if self._torch and threads != self._current:
            self._current = threads
            self._torch.set_num_threads(threads)
