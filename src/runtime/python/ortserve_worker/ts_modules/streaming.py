"""Stands in for the function with which TorchServe's handlers stream."""

from __future__ import annotations

from typing import Any

from ..context import Context


def send_intermediate_predict_response(
    ret: Any, req_id_map: dict[int, str], message: str, code: int, context: Context
) -> None:
    if context.send_chunks is not None:
        context.send_chunks(ret, req_id_map, message, code)
