"""TorchServe's `context.metrics`. Handlers call it by keyword too, so the names are fixed."""

from __future__ import annotations

import math
from typing import Any, Callable, Iterable, Sequence

from .logs import logger
from .ts_modules.fallbacks import MetricTypes

UNITS = {
    "": "unit",
    "B": "Bytes",
    "GB": "Gigabytes",
    "MB": "Megabytes",
    "count": "Count",
    "kB": "Kilobytes",
    "ms": "Milliseconds",
    "percent": "Percent",
    "s": "Seconds",
}
COUNTER, GAUGE = MetricTypes.COUNTER, MetricTypes.GAUGE
SHARED_DIMENSIONS = ("ModelName", "Level")


class Metric:
    def __init__(
        self,
        name: str,
        unit: str | None,
        dimension_names: Iterable[str],
        metric_type: Any,
        record: Callable[[dict[str, Any]], None],
    ) -> None:
        self.metric_name = name
        self.unit = UNITS.get(unit or "", unit)
        self.dimension_names = list(dimension_names)
        self.metric_type = metric_type
        self._record = record
        self._has_warned = False

    def add_or_update(
        self, value: Any, dimension_values: Sequence[Any] = (), request_id: str = ""
    ) -> None:
        try:
            number = self._check(value, dimension_values)
        except (TypeError, ValueError) as error:
            if not self._has_warned:
                logger.warning(
                    "Dropped the handler's metric %s: %s", self.metric_name, error
                )
            self._has_warned = True
            return
        labels = dict(zip(map(str, self.dimension_names), map(str, dimension_values)))
        extras = {"unit": str(self.unit), "requestIds": str(request_id or "")}
        sample = {"type": self.metric_type.value, "name": str(self.metric_name)}
        self._record(
            {**sample, "value": number, "labels": labels, "torchServe": extras}
        )

    def update(
        self, value: Any, request_id: str = "", dimensions: Sequence[Any] = ()
    ) -> None:
        self.dimension_names = [each.name for each in dimensions]
        self.add_or_update(value, [each.value for each in dimensions], request_id)

    def add(self, value: Any, labels: dict[str, Any], request_id: str) -> None:
        # TorchServe goes by position, which is all that is left where the names differ.
        names = self.dimension_names if {*self.dimension_names} == {*labels} else labels
        self.add_or_update(value, [labels[each] for each in names], request_id)

    def _check(self, value: Any, dimension_values: Sequence[Any]) -> float:
        number = float(value)
        if len(dimension_values) != len(self.dimension_names):
            raise ValueError(f"it needs a value for each of {self.dimension_names}.")
        if not math.isfinite(number) or (
            number < 0 and self.metric_type.value == "counter"
        ):
            raise ValueError(f"a {self.metric_type.value} cannot take {number}.")
        return number


class Metrics:
    def __init__(
        self,
        model_name: str,
        definitions: list[dict[str, Any]],
        record: Callable[[dict[str, Any]], None],
    ) -> None:
        self.model_name = model_name
        self.request_ids: dict[int, str] = {}
        self._record = record
        self._known: dict[tuple[str, str], Metric] = {}
        self.add_metric_to_cache("HandlerTime", "ms", SHARED_DIMENSIONS, GAUGE)
        self.add_metric_to_cache("PredictionTime", "ms", SHARED_DIMENSIONS, GAUGE)
        for each in definitions:
            kind = MetricTypes(each["type"])
            self.add_metric_to_cache(
                each["name"], each["unit"], each["dimensions"], kind
            )

    def add_metric_to_cache(
        self,
        metric_name: str,
        unit: str,
        dimension_names: Iterable[str] | None = (),
        metric_type: Any = COUNTER,
    ) -> Metric:
        metric = Metric(
            metric_name, unit, dimension_names or (), metric_type, self._record
        )
        self._known[metric_type.value, metric_name] = metric
        return metric

    def get_metric(self, metric_name: str, metric_type: Any = COUNTER) -> Metric:
        if metric := self._known.get((metric_type.value, metric_name)):
            return metric
        from ts.metrics.metric_cache_errors import MetricsCacheKeyError

        raise MetricsCacheKeyError(
            f"There is no {metric_type.value} {metric_name}. "
            "List it in the metrics_config file, or call add_metric_to_cache first."
        )

    def cache_keys(self) -> list[str]:
        return [":".join(key) for key in self._known]

    def add_metric(
        self,
        name: str,
        value: Any,
        unit: str,
        idx: Any = None,
        dimensions: Sequence[Any] | None = (),
        metric_type: Any = COUNTER,
    ) -> None:
        request_id = self.request_ids.get(idx) or ",".join(self.request_ids.values())
        defaults = {"ModelName": self.model_name, "Level": "Model"}
        labels = _with_defaults(dimensions, defaults)
        self._metric(name, unit, metric_type, labels).add(value, labels, request_id)

    def add_counter(
        self,
        name: str,
        value: Any,
        idx: Any = None,
        dimensions: Sequence[Any] | None = (),
    ) -> None:
        self.add_metric(name, value, "count", idx, dimensions)

    def add_time(
        self,
        name: str,
        value: Any,
        idx: Any = None,
        unit: str = "ms",
        dimensions: Sequence[Any] | None = (),
        metric_type: Any = GAUGE,
    ) -> None:
        self.add_metric(name, value, unit, idx, dimensions, metric_type)

    def add_size(
        self,
        name: str,
        value: Any,
        idx: Any = None,
        unit: str = "MB",
        dimensions: Sequence[Any] | None = (),
        metric_type: Any = GAUGE,
    ) -> None:
        self.add_metric(name, value, unit, idx, dimensions, metric_type)

    def add_percent(
        self,
        name: str,
        value: Any,
        idx: Any = None,
        dimensions: Sequence[Any] | None = (),
        metric_type: Any = GAUGE,
    ) -> None:
        self.add_metric(name, value, "percent", idx, dimensions, metric_type)

    def add_error(
        self, name: str, value: Any, dimensions: Sequence[Any] | None = ()
    ) -> None:
        labels = _with_defaults(dimensions, {"Level": "Error"})
        self._metric(name, "", COUNTER, labels).add(value, labels, "")

    def _metric(self, name: str, unit: str, kind: Any, labels: Iterable[str]) -> Metric:
        known = self._known.get((kind.value, name))
        return known or self.add_metric_to_cache(name, unit, labels, kind)


def _with_defaults(
    dimensions: Sequence[Any] | None, defaults: dict[str, str]
) -> dict[str, Any]:
    given = {each.name: each.value for each in dimensions or ()}
    for name, value in defaults.items():
        given.setdefault(name, value)
    return given
