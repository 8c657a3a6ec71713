"""The connection to the server. `src/runtime/wire/python.ts` describes its frames."""

from __future__ import annotations

import json
import os
import struct
import threading
from typing import Any, Sequence

DESCRIPTOR = 3
LENGTHS = struct.Struct("<II")


class Channel:
    def __init__(self) -> None:
        os.set_inheritable(DESCRIPTOR, False)
        self._reader = open(DESCRIPTOR, "rb", closefd=False)
        self._writer = open(DESCRIPTOR, "wb", closefd=False)
        self._pid = os.getpid()
        self._lock = threading.RLock()

    @property
    def is_ours(self) -> bool:
        """False in a process that the handler has forked."""
        return os.getpid() == self._pid

    def send(self, message: dict[str, Any], blobs: Sequence[bytes] = ()) -> None:
        head = json.dumps(message).encode()
        lengths = LENGTHS.pack(len(head), sum(map(len, blobs)))
        with self._lock:
            self._writer.write(lengths + head)
            self._writer.writelines(blobs)
            self._writer.flush()

    def receive(self) -> tuple[dict[str, Any], memoryview]:
        head_length, blob_length = LENGTHS.unpack(self._read(LENGTHS.size))
        return json.loads(self._read(head_length)), memoryview(self._read(blob_length))

    def _read(self, length: int) -> bytes:
        data = self._reader.read(length)
        if len(data) < length:
            raise EOFError("The server is gone.")
        return data
