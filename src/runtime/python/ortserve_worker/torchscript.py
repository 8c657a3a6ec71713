"""Keeps TorchScript weights loading where `torch.jit.load` is private, as in PyTorch 2.16."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Sequence

from .ts_modules.finder import find_elsewhere


def keep_torchscript_loader() -> None:
    """Imports nothing: it acts if a handler imports PyTorch, whenever that is."""
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = find_elsewhere(self, name, path) if name == "torch.jit" else None
        if spec is not None and spec.loader is not None:
            loader: Any = _Loader(spec.loader)
            spec.loader = loader
        return spec


class _Loader:
    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: ModuleType) -> None:
        self._real.exec_module(module)
        private = getattr(sys.modules.get("torch.jit._serialization"), "load", None)
        if private is not None:
            vars(module).setdefault("load", private)
