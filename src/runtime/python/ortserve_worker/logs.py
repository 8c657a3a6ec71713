"""Makes records of the server's log out of Python's."""

from __future__ import annotations

import logging
import sys
from contextvars import ContextVar

from .channel import Channel

current_request_ids: ContextVar[str | None] = ContextVar("request_ids", default=None)
logger = logging.getLogger("ortserve")


def log_to_server(channel: Channel) -> None:
    logging.basicConfig(
        level=logging.INFO, handlers=[_ServerLog(channel)], format="%(message)s"
    )


class _ServerLog(logging.Handler):
    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if self._channel.is_ours:
                self._send(record)
            else:
                print(self.format(record), file=sys.stderr)
        except Exception:
            self.handleError(record)

    def _send(self, record: logging.LogRecord) -> None:
        fields = {}
        if request_ids := current_request_ids.get():
            fields["requestId"] = request_ids
        if record.exc_info:
            fields["stack"] = logging.Formatter().formatException(record.exc_info)
        entry = {"level": _level_of(record), "message": record.getMessage()}
        self._channel.send({"kind": "log", **entry, "fields": fields})


def _level_of(record: logging.LogRecord) -> str:
    if record.levelno >= logging.ERROR:
        return "error"
    if record.levelno >= logging.WARNING:
        return "warn"
    return "info" if record.levelno >= logging.INFO else "debug"
