"""Encodes results as TorchServe does, and sends each request its chunks and one outcome."""

from __future__ import annotations

import io
import json
import re
import sys
import threading
from typing import Any

from .channel import Channel
from .context import RequestProcessor
from .failures import WorkerError, describe, failure_of, shared_failure_of
from .request import Request

STREAM_HEADER = "ts_stream_next"
HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
MAX_INDENTED_LENGTH = 4096
CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class Responses:
    def __init__(self, channel: Channel, max_bytes: int) -> None:
        self._channel = channel
        self._max_bytes = max_bytes
        self._outcomes: list[dict[str, Any]] = []
        self._blobs: list[bytes] = []
        # Handlers stream from threads of their own, which may outlast the batch.
        self._lock = threading.RLock()

    def complete(self, request: Request, result: Any) -> None:
        with self._lock:
            if encoded := self._encode(request, result):
                request.is_done = True
                self._outcomes.append({"index": request.index, "payload": encoded[0]})
                self._blobs.append(encoded[1])

    def stream(self, request: Request, result: Any) -> None:
        with self._lock:
            request.processor.add_response_property(STREAM_HEADER, "true")
            if encoded := self._encode(request, result):
                payload, data = encoded
                chunk = {"kind": "chunk", "index": request.index, "payload": payload}
                self._channel.send(chunk, [data])
                request.is_done = not self._channel.receive()[0]["wantsMore"]

    def fail(self, requests: list[Request], error: Exception) -> None:
        explain = shared_failure_of if len(requests) > 1 else failure_of
        self.fail_with(requests, explain(error))

    def fail_with(self, requests: list[Request], failure: dict[str, Any]) -> None:
        with self._lock:
            for request in requests:
                if not request.is_done:
                    request.is_done = True
                    self.reject(request.index, failure)

    def reject(self, index: int, failure: dict[str, Any]) -> None:
        self._outcomes.append({"index": index, "failure": failure})

    def send(self, message: dict[str, Any]) -> None:
        """Sends `message` with the outcomes that have not gone out yet."""
        with self._lock:
            self._channel.send({**message, "outcomes": self._outcomes}, self._blobs)
            self._outcomes, self._blobs = [], []

    def flush(self) -> None:
        if self._outcomes:
            self.send({"kind": "outcomes"})

    def _encode(
        self, request: Request, result: Any
    ) -> tuple[dict[str, Any], bytes] | None:
        if request.is_done:
            return None
        try:
            form, data = _encode_result(result)
            if len(data) > self._max_bytes:
                limit = f"max_response_size ({self._max_bytes})"
                raise WorkerError(
                    f"The response has {len(data)} bytes, over {limit}.",
                    code="RESPONSE_TOO_LARGE",
                )
            head = _head_of(request.processor)
            return {"form": form, "length": len(data), "head": head}, data
        except Exception as error:
            self.fail([request], error)
            return None


def _encode_result(result: Any) -> tuple[str, bytes]:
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
        raise WorkerError(
            "Unsupported model output data type.", describe(error)
        ) from error


def _to_json(result: Any) -> str:
    """Python indents several times more slowly, and nobody reads a long response by eye."""
    compact = json.dumps(result, separators=(",", ":"))
    return (
        compact if len(compact) > MAX_INDENTED_LENGTH else json.dumps(result, indent=2)
    )


def _head_of(processor: RequestProcessor) -> dict[str, Any]:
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


def _wrongly_set(value: object, expected: str) -> WorkerError:
    cause = f"The handler set {value!r}, which is no {expected}."
    return WorkerError("Prediction failed", cause)


def _one_line(value: object) -> str:
    """It may be a client's own text, which must not start another header."""
    return CONTROL.sub(" ", str(value)).encode("latin-1", "replace").decode("latin-1")
