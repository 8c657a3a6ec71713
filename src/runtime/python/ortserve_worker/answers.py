"""Gives each request of a batch its chunks, and exactly one ending."""

from __future__ import annotations

import threading
from typing import Any

from .channel import Channel
from .failures import Refusal, failure_of, shared_failure_of
from .request import Request
from .results import encode_result, head_of

STREAM_HEADER = "ts_stream_next"


class Answers:
    def __init__(self, channel: Channel, most_bytes: int) -> None:
        self._channel = channel
        self._most_bytes = most_bytes
        self._outcomes: list[dict[str, Any]] = []
        self._blobs: list[bytes] = []
        # Handlers stream from threads of their own, which may outlast the batch.
        self._lock = threading.RLock()

    def give(self, request: Request, result: Any) -> None:
        with self._lock:
            if encoded := self._encode(request, result):
                request.is_answered = True
                self._outcomes.append({"index": request.index, "payload": encoded[0]})
                self._blobs.append(encoded[1])

    def stream(self, request: Request, result: Any) -> None:
        with self._lock:
            request.processor.add_response_property(STREAM_HEADER, "true")
            if encoded := self._encode(request, result):
                payload, data = encoded
                chunk = {"kind": "chunk", "index": request.index, "payload": payload}
                self._channel.send(chunk, [data])
                request.is_answered = not self._channel.receive()[0]["wantsMore"]

    def fail(self, requests: list[Request], error: Exception) -> None:
        explain = shared_failure_of if len(requests) > 1 else failure_of
        self.fail_with(requests, explain(error))

    def fail_with(self, requests: list[Request], failure: dict[str, Any]) -> None:
        with self._lock:
            for request in requests:
                if not request.is_answered:
                    request.is_answered = True
                    self.refuse(request.index, failure)

    def refuse(self, index: int, failure: dict[str, Any]) -> None:
        self._outcomes.append({"index": index, "failure": failure})

    def send(self, message: dict[str, Any]) -> None:
        """Sends `message` with the endings that have not gone out yet."""
        with self._lock:
            self._channel.send({**message, "outcomes": self._outcomes}, self._blobs)
            self._outcomes, self._blobs = [], []

    def flush(self) -> None:
        if self._outcomes:
            self.send({"kind": "outcomes"})

    def _encode(
        self, request: Request, result: Any
    ) -> tuple[dict[str, Any], bytes] | None:
        if request.is_answered:
            return None
        try:
            form, data = encode_result(result)
            if len(data) > self._most_bytes:
                limit = f"max_response_size ({self._most_bytes})"
                raise Refusal(
                    f"The answer has {len(data)} bytes, over {limit}.", code="INTERNAL"
                )
            head = head_of(request.processor)
            return {"form": form, "length": len(data), "head": head}, data
        except Exception as error:
            self.fail([request], error)
            return None
