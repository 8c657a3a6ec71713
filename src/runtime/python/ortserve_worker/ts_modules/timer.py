"""Stands in for `ts.handler_utils.timer`."""

from __future__ import annotations

import functools
import time
from typing import Any, Callable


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
