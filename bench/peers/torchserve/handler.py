"""A function entry point, which skips BaseHandler's tensors and its metrics for each batch."""

from functools import cache
from typing import Any

from peer_models import load_model

model = cache(load_model)


def handle(data: list[dict[str, Any]] | None, context: object) -> list[bytes] | None:
    loaded = model()
    if data is None:
        return None
    return loaded.respond([request["body"] for request in data])
