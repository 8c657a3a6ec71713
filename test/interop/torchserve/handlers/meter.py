"""Reports through each method of `context.metrics`."""

from ts.metrics.dimension import Dimension
from ts.metrics.metric_type_enum import MetricTypes


def handle(batch, context):
    if batch is None:
        return None
    metrics = context.metrics
    metrics.add_counter("Calls", 2)
    metrics.add_counter("Colours", 1, dimensions=[Dimension("Colour", "red")])
    metrics.add_time("Wait", 12.5)
    metrics.add_time("Spread", 0.3, unit="s", metric_type=MetricTypes.HISTOGRAM)
    metrics.add_size("Held", 3, unit="kB")
    metrics.add_percent("Full", 40)
    metrics.add_metric("Rows", 5, "rows")
    metrics.add_counter("Unlisted", 1)
    metrics.add_counter("Backwards", -1)
    metrics.add_metric_to_cache("Depth", "items", ["Shelf"], MetricTypes.GAUGE)
    depth = metrics.get_metric("Depth", MetricTypes.GAUGE)
    depth.add_or_update(4, ["top"])
    depth.add_or_update(9, ["one", "too many"])
    return ["measured"] * len(batch)
