"""Stands in for the small modules of `ts.metrics`."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Any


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
