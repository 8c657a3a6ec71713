"""Finds a handler's module, and in it the function or class that takes the batches."""

from __future__ import annotations

import importlib
from importlib.util import find_spec
from types import ModuleType
from typing import Any, Callable

from .context import Context
from .failures import WorkerError
from .ts_modules.fallbacks import list_classes_from_module

EntryPoint = Callable[[Any, Context], Any]
# What the torchserve package has in `ts.torch_handler`.
BUILT_IN = (
    "base_handler",
    "dali_image_classifier",
    "image_classifier",
    "image_segmenter",
    "object_detector",
    "text_classifier",
    "trt_llm_handler",
    "vllm_handler",
)


def split_handler(handler: str) -> tuple[str, str]:
    """The module's name and the function's, if any, from `[DIR/]MODULE[.py][:FUNCTION]`."""
    path, _, function = handler.partition(":")
    module = path.replace("\\", "/").rpartition("/")[2]
    module = module[: -len(".py")] if module.endswith(".py") else module
    if module in BUILT_IN and find_spec(module) is None:
        return f"ts.torch_handler.{module}", function
    return module, function


def find_entry_point(handler: str) -> tuple[EntryPoint, Callable[[Context], Any]]:
    """What takes the batches, and what initializes it."""
    name, function_name = split_handler(handler)
    if "." not in name and find_spec(name) is None:
        raise WorkerError(
            f"There is no {name}.py in the archive, and Python has no such module."
        )
    module = importlib.import_module(name)
    function = getattr(module, function_name or "handle", None)
    if callable(function):
        return function, lambda context: function(None, context)
    instance = _only_class(module, function_name or "handle")()
    if not hasattr(instance, "handle"):
        raise WorkerError(
            f"The class {type(instance).__name__} needs a method handle(data, context)."
        )
    return instance.handle, getattr(instance, "initialize", lambda _: None)


def _only_class(module: ModuleType, function_name: str) -> type:
    classes = list_classes_from_module(module)
    if len(classes) == 1:
        return classes[0]
    found = ", ".join(each.__name__ for each in classes) or "none"
    raise WorkerError(
        f"{module.__name__} needs a function {function_name}(data, context), "
        f"or exactly one class of its own; it has {found}."
    )
