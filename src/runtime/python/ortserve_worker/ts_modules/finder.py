"""Decides, for each `ts` module that we can supply, whether a handler gets ours or TorchServe's."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any, Sequence

from .. import context
from . import fallbacks

# TorchServe's would talk to its own server, and import PyTorch to do so.
ALWAYS_OURS = (
    "ts.context",
    "ts.handler_utils.utils",
    "ts.protocol.otf_message_handler",
)
# For when TorchServe's is not installed, or lacks a package that it imports.
FALLBACKS = (
    "ts.handler_utils.timer",
    "ts.metrics.dimension",
    "ts.metrics.metric_cache_errors",
    "ts.metrics.metric_type_enum",
    "ts.utils.util",
)
PACKAGES = ("ts", "ts.handler_utils", "ts.metrics", "ts.protocol", "ts.utils")
SUPPLIED = (*ALWAYS_OURS, *FALLBACKS, *PACKAGES)


def supply_ts_modules() -> None:
    sys.meta_path.insert(0, _Finder())


def find_elsewhere(
    finder: object, name: str, path: Sequence[str] | None
) -> ModuleSpec | None:
    """What an import would find without that finder."""
    finders = (each for each in sys.meta_path if hasattr(each, "find_spec"))
    others = (each for each in finders if each is not finder)
    return next(filter(None, (each.find_spec(name, path) for each in others)), None)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in SUPPLIED:
            return None
        real = find_elsewhere(self, name, path)
        loader: Any = _Loader(real)
        spec = ModuleSpec(name, loader, is_package=name in PACKAGES)
        if real is not None:
            spec.origin = real.origin
            spec.submodule_search_locations = real.submodule_search_locations
            spec.has_location = real.has_location
        return spec


class _Loader:
    def __init__(self, real: ModuleSpec | None) -> None:
        self._real = real
        self._real_module: ModuleType | None = None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if name not in ALWAYS_OURS and self._real and self._real.loader:
            try:
                self._real.loader.exec_module(module)
                return
            except ImportError:
                pass
        if name == "ts":
            vars(module)["__version__"] = context.SERVER_VERSION
        if name not in PACKAGES:
            ours = vars(context if name in ALWAYS_OURS else fallbacks)
            vars(module).update(
                {key: ours[key] for key in ours if not key.startswith("_")}
            )
            vars(module)["__getattr__"] = self._from_real_module

    def _from_real_module(self, key: str) -> Any:
        """For a name that ours lacks."""
        if key.startswith("__"):
            raise AttributeError(key)
        if self._real is None or self._real.loader is None:
            raise ModuleNotFoundError(f"{key} needs the torchserve package", name="ts")
        if self._real_module is None:
            module = module_from_spec(self._real)
            self._real.loader.exec_module(module)
            self._real_module = module
        return getattr(self._real_module, key)
