"""Does what the server asks, one task at a time."""

from __future__ import annotations

import faulthandler
import os
import sys
import time
from typing import Any

from .channel import Channel
from .failures import WorkerError, describe, failure_of, is_out_of_memory
from .logs import current_request_ids, log_to_server, logger
from .model import Model
from .request import Request, decode_request
from .responses import Responses
from .watchdog import start_watchdog

# A handler that has imported one of these computes on several cores.
FRAMEWORKS = (
    "torch",
    "tensorflow",
    "jax",
    "onnxruntime",
    "openvino",
    "sklearn",
    "xgboost",
)


def main() -> None:
    start_watchdog(float(sys.argv[2]))
    faulthandler.enable()
    # Handlers that parse arguments should find none.
    del sys.argv[1:]
    channel = Channel()
    log_to_server(channel)
    try:
        _serve(channel)
    except SystemExit as stop:
        if not _is_silent(stop):
            logger.error(describe(stop), exc_info=stop)
        # Not by returning, which would wait for the handler's threads.
        os._exit(stop.code if isinstance(stop.code, int) else 1)
    except (EOFError, ConnectionError):
        pass
    except BaseException as error:
        logger.error(describe(error), exc_info=error)
    os._exit(1)


def _is_silent(error: BaseException) -> bool:
    """True of `sys.exit(1)`, and not of `sys.exit("why")`."""
    return isinstance(error, SystemExit) and isinstance(error.code, (int, type(None)))


def _serve(channel: Channel) -> None:
    spec = channel.receive()[0]["spec"]
    try:
        worker = Worker(channel, spec)
    except (Exception, SystemExit) as error:
        if _is_silent(error):
            raise
        if not isinstance(error, WorkerError):
            logger.error("The handler failed to load.", exc_info=error)
        message = describe(error)
        is_missing = isinstance(error, ModuleNotFoundError)
        if is_missing and spec["hasUninstalledRequirements"]:
            message += ", or set install_py_dep_per_model=true"
        channel.send(
            {"kind": "error", "message": message, "isMemory": is_out_of_memory(error)}
        )
        # The server ends the worker, once it has read why.
        channel.receive()
        return
    uses_cores = any(name in sys.modules for name in FRAMEWORKS)
    channel.send({"kind": "loaded", "usesCores": uses_cores})
    while True:
        worker.run(*channel.receive())


class Worker:
    def __init__(self, channel: Channel, spec: dict[str, Any]) -> None:
        self._channel = channel
        self._spec = spec
        self._model = Model(spec, self._record)
        self._threads = ThreadLimit()

    def run(self, task: dict[str, Any], blob: memoryview) -> None:
        started = time.perf_counter()
        self._threads.set(task["threads"])
        self._model.context.system_properties["batch_size"] = task["batchSize"]
        responses = Responses(self._channel, self._spec["maxResponseBytes"])
        requests = self._decode(task["requests"], blob, responses)
        decoded = time.perf_counter()
        self._model.run(requests, responses)
        current_request_ids.set(None)
        ended = time.perf_counter()
        times = {
            "handlerMs": (ended - decoded) * 1000,
            "workerMs": (ended - started) * 1000,
        }
        responses.send({"kind": "ran", **times})

    def _decode(
        self, sent: list[dict[str, Any]], blob: memoryview, responses: Responses
    ) -> list[Request]:
        requests: dict[str, Request] = {}
        for index, each in enumerate(sent):
            own, blob = blob[: each["length"]], blob[each["length"] :]
            try:
                request = decode_request(index, each, own, self._spec["decodeBodies"])
            except Exception as error:
                responses.reject(index, failure_of(error))
                continue
            # Clients choose their own ids, and handlers keep state by them.
            while request.id in requests:
                request.id += f"#{index}"
            requests[request.id] = request
        return list(requests.values())

    def _record(self, sample: dict[str, Any]) -> None:
        if self._channel.is_ours:
            self._channel.send({"kind": "metric", "sample": sample})


class ThreadLimit:
    """Keeps PyTorch within the model's share of the cores, and within its own choice at load."""

    def __init__(self) -> None:
        is_set_by_env = {"OMP_NUM_THREADS", "MKL_NUM_THREADS"} & os.environ.keys()
        torch = None if is_set_by_env else sys.modules.get("torch")
        self._torch = torch if hasattr(torch, "get_num_threads") else None
        self._max = self._current = self._torch.get_num_threads() if self._torch else 0

    def set(self, threads: int) -> None:
        threads = min(threads, self._max)
        if self._torch and threads != self._current:
            self._current = threads
            self._torch.set_num_threads(threads)
