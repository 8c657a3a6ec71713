"""Ties the worker's life to the server's, and watches its memory."""

from __future__ import annotations

import contextlib
import json
import math
import os
import select
import signal
import threading
from typing import Any

from . import channel

WATCHDOG_PIPE = 4
MEBIBYTE = 2**20
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def start_watchdog(max_bytes: float) -> None:
    os.set_inheritable(WATCHDOG_PIPE, False)
    # When the machine runs out of memory, Linux should take a worker and not the server.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
    if not hasattr(os, "fork"):
        threading.Thread(target=_exit_with_server, daemon=True).start()
        return
    worker = os.getpid()
    # A process and not a thread, since a native call can hold the interpreter's lock for ever.
    # It is a grandchild, so that a handler that waits for all its children does not wait for it.
    middle = os.fork()
    if middle == 0:
        if os.fork() == 0:
            _watch(worker, max_bytes)
        os._exit(0)
    os.waitpid(middle, 0)
    # systemd signals every process of a service, and the batch in progress must still finish.
    _on_stop_signals(lambda *_: _notify_server({"stopRequested": True}))
    # A pool of the handler's ends its own processes with SIGTERM.
    os.register_at_fork(after_in_child=lambda: _on_stop_signals(signal.SIG_DFL))


def _on_stop_signals(action: Any) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, action)


def _notify_server(message: dict[str, object]) -> None:
    with contextlib.suppress(OSError):
        os.write(WATCHDOG_PIPE, f"{json.dumps(message)}\n".encode())


def _exit_with_server() -> None:
    with contextlib.suppress(OSError):
        os.read(WATCHDOG_PIPE, 1)
    os._exit(1)


def _watch(worker: int, max_bytes: float) -> None:
    _on_stop_signals(signal.SIG_IGN)
    os.close(channel.DESCRIPTOR)
    pause = 0.025 if math.isfinite(max_bytes) else 0.5
    reported = 0
    try:
        while (used := _resident_bytes(worker)) <= max_bytes:
            if abs(used - reported) >= MEBIBYTE:
                reported = used
                _notify_server({"residentBytes": used})
            # The server sends nothing, so this is its end closing, however it died.
            if select.select([WATCHDOG_PIPE], [], [], pause)[0]:
                return
        used_mib, max_mib = (math.ceil(size / MEBIBYTE) for size in (used, max_bytes))
        cause = (
            f"It used {used_mib} MiB of memory, over maxWorkerMemory ({max_mib} MiB)."
        )
        _notify_server({"kind": "memory", "exitCause": cause})
    finally:
        os.killpg(0, signal.SIGKILL)


def _resident_bytes(pid: int) -> int:
    """0 where there is no /proc."""
    try:
        with open(f"/proc/{pid}/statm") as sizes:
            return int(sizes.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except (OSError, IndexError):
        return 0
