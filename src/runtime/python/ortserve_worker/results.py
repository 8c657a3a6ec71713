"""Turns a handler's result, status and headers into an answer, as TorchServe writes it."""

from __future__ import annotations

import io
import json
import re
import sys
from typing import Any

from .context import RequestProcessor
from .failures import Refusal, describe

HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
LONGEST_INDENTED = 4096
CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


def encode_result(result: Any) -> tuple[str, bytes]:
    """Its form and its bytes."""
    try:
        if isinstance(result, (bytes, bytearray)):
            return "bytes", bytes(result)
        if isinstance(result, str):
            return "text", result.encode()
        torch = sys.modules.get("torch")
        if isinstance(result, getattr(torch, "Tensor", ())) and torch is not None:
            saved = io.BytesIO()
            torch.save(result, saved)
            return "bytes", saved.getvalue()
        return "json", _to_json(result).encode()
    except Exception as error:
        raise Refusal("Unsupported model output data type.", describe(error)) from error


def _to_json(result: Any) -> str:
    """Python indents several times more slowly, and nobody reads a long answer by eye."""
    compact = json.dumps(result, separators=(",", ":"))
    return compact if len(compact) > LONGEST_INDENTED else json.dumps(result, indent=2)


def head_of(processor: RequestProcessor) -> dict[str, Any]:
    status = processor.get_response_status_code() or 200
    if not isinstance(status, int) or not 200 <= status <= 999:
        raise _wrongly_set(status, "final status")
    headers = {}
    for name, value in processor.get_response_headers().items():
        if not HEADER_NAME.fullmatch(str(name)):
            raise _wrongly_set(name, "header name")
        if value is not None:
            headers[str(name)] = _one_line(value)
    phrase = _one_line(processor.get_response_status_phrase() or "")
    return {"status": status, "phrase": phrase, "headers": headers}


def _wrongly_set(value: object, expected: str) -> Refusal:
    cause = f"The handler set {value!r}, which is no {expected}."
    return Refusal("Prediction failed", cause)


def _one_line(value: object) -> str:
    """It may be a client's own text, which must not start another header."""
    return CONTROL.sub(" ", str(value)).encode("latin-1", "replace").decode("latin-1")
