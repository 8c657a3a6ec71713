"""Calls the handler for a group of requests, and gives each its result."""

from __future__ import annotations

from typing import Any

from .context import Context
from .envelopes import Envelope
from .failures import WorkerError, redacted
from .logs import current_request_ids, logger
from .request import Request
from .responses import STREAM_HEADER, Responses


class Call:
    """Make it, give the handler `data` and the context, and then `finish` or `fail` it."""

    def __init__(
        self,
        requests: list[Request],
        envelope: Envelope,
        context: Context,
        responses: Responses,
    ) -> None:
        self._envelope = envelope
        self._context = context
        self._responses = responses
        self._counts: list[int] = []
        self.requests: list[Request] = []
        self.data: list[Any] = []
        for request in requests:
            self._add(request)
        ids = context.request_ids = dict(enumerate(each.id for each in self.requests))
        context.request_processor = [each.processor for each in self.requests]
        context.send_chunks = self._send_chunks
        if context.metrics is not None:
            context.metrics.request_ids = ids
        current_request_ids.set(",".join(ids.values()))

    def finish(self, results: Any, may_continue: bool) -> None:
        """With `may_continue`, a request that its stopping criterion does not end stays open."""
        self._check(results)
        is_joined = self._envelope.joins_requests
        start = 0
        for position, (request, count) in enumerate(zip(self.requests, self._counts)):
            own = results[start : start + count] if is_joined else results
            start += count
            try:
                result = self._envelope.close(own, request, self._context)
                if may_continue and self._continues(position, result):
                    self._responses.stream(request, result)
                    continue
                if request.processor.get_response_header(STREAM_HEADER):
                    request.processor.add_response_property(STREAM_HEADER, "false")
                self._responses.complete(request, result)
            except Exception as error:
                self._responses.fail([request], error)

    def fail(self, error: Exception) -> None:
        self._responses.fail(self.requests, error)

    def _add(self, request: Request) -> None:
        try:
            items = self._envelope.open(request, self._context)
        except Exception as error:
            self._responses.fail([request], error)
            return
        self.requests.append(request)
        self._counts.append(len(items))
        self.data += items

    def _check(self, results: Any) -> None:
        rule = "The handler must return a list with one result per request"
        if not isinstance(results, list):
            given = type(results).__name__
            raise WorkerError(
                "Invalid model predict output", f"{rule}; it returned a {given}."
            )
        expected = sum(self._counts)
        if self._envelope.joins_requests and len(results) != expected:
            counts = f"it returned {len(results)} for {expected}"
            raise WorkerError(
                "number of batch response mismatched", f"{rule}; {counts}."
            )

    def _continues(self, position: int, result: Any) -> bool:
        criteria = self._context.stopping_criteria
        should_stop = criteria[position](result) if criteria else None
        return should_stop is not None and not should_stop

    def _send_chunks(
        self, results: Any, ids: dict[int, str], message: str, code: int
    ) -> None:
        by_id = {each.id: each for each in self.requests}
        named = {at: by_id[each] for at, each in ids.items() if each in by_id}
        if code == 200:
            for position, request in named.items():
                self._responses.stream(request, results[position])
            return
        status = code if code in range(400, 600) else 500
        failure = WorkerError(str(message), status=status).failure
        if len(named) > 1:
            logger.error(message)
            failure = redacted(failure, "Prediction failed")
        self._responses.fail_with(list(named.values()), failure)
        self._responses.flush()
