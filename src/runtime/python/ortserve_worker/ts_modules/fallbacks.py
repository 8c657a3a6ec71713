"""The parts of `ts.metrics`, `ts.utils` and `ts.handler_utils` that handlers commonly import."""

from __future__ import annotations

import functools
import json
import os
import time
from dataclasses import dataclass
from enum import Enum
from types import ModuleType
from typing import Any, Callable, Iterable


class MetricTypes(Enum):
    COUNTER = "counter"
    GAUGE = "gauge"
    HISTOGRAM = "histogram"


@dataclass(eq=False)
class Dimension:
    name: str
    value: Any

    def __str__(self) -> str:
        return f"{self.name}:{self.value}"

    def to_dict(self) -> dict[str, Any]:
        return dict(Name=self.name, Value=self.value)


class MetricsCacheKeyError(KeyError):
    pass


class PredictionException(Exception):
    """Fails the batch with this status."""

    def __init__(self, message: str, error_code: int = 500) -> None:
        super().__init__(message)
        self.message, self.error_code = message, error_code

    def __str__(self) -> str:
        return f"{self.message} : {self.error_code}"


def list_classes_from_module(
    module: ModuleType, parent_class: type | None = None
) -> list[type]:
    """Those that it defines itself, by name."""
    return [
        value
        for _, value in sorted(vars(module).items())
        if isinstance(value, type)
        and value.__module__ == module.__name__
        and issubclass(value, parent_class or object)
    ]


def load_label_mapping(mapping_file_path: str) -> dict[str, str] | None:
    if not os.path.isfile(mapping_file_path):
        return None
    with open(mapping_file_path, "rb") as file:
        labels = json.load(file)
    if not isinstance(labels, dict):
        raise ValueError(
            f'{mapping_file_path} must be a JSON object such as {{"0": "cat"}}.'
        )
    if isinstance(names := labels.get("object_type_names"), list):
        return {str(index): name for index, name in enumerate(names)}
    return {
        key: label[-1] if isinstance(label, list) else label
        for key, label in labels.items()
    }


def map_class_to_label(
    probs: list[list[float]],
    mapping: dict[str, str] | None = None,
    lbl_classes: Iterable[Iterable[int]] | None = None,
) -> list[dict[str, float]]:
    def label(index: int) -> str:
        return str(index) if mapping is None else mapping[str(index)]

    classes = [range(len(row)) for row in probs] if lbl_classes is None else lbl_classes
    return [dict(zip(map(label, indices), row)) for indices, row in zip(classes, probs)]


def get_yaml_config(yaml_file_path: str) -> Any:
    import yaml

    with open(yaml_file_path, "rb") as file:
        return yaml.safe_load(file)


def timed(func: Callable[..., Any]) -> Callable[..., Any]:
    """Records a method's time, if the model's config has `profile: true` under `handler`."""

    @functools.wraps(func)
    def measured(self: Any, *args: Any, **kwargs: Any) -> Any:
        started = time.perf_counter()
        result = func(self, *args, **kwargs)
        context = getattr(self, "context", None)
        if context and (context.model_yaml_config.get("handler") or {}).get("profile"):
            ms = (time.perf_counter() - started) * 1000
            context.metrics.add_time(f"ts_handler_{func.__name__}", ms)
        return result

    return measured
