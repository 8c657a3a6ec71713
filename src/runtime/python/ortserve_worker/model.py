"""A handler that has been loaded, and how a batch is divided into calls of it."""

from __future__ import annotations

import copy
import json
import os
import sys
from typing import Any, Awaitable, Callable

from .calls import Call
from .context import SERVER_VERSION, Context
from .entry_point import find_entry_point
from .envelopes import ENVELOPES, Envelope
from .metrics import Metrics
from .request import Request
from .responses import Responses


class Model:
    def __init__(
        self, spec: dict[str, Any], record: Callable[[dict[str, Any]], None]
    ) -> None:
        """`spec` is a `PythonSpec`. `record` takes the handler's metrics."""
        enter_model_folder(spec)
        self._envelope = ENVELOPES[spec.get("envelope")]
        self._is_continuous: bool = spec["isContinuous"]
        self._is_async: bool = spec["isAsync"]
        self._loop: Any = None
        self.context = Context(
            spec["modelName"],
            spec["modelDir"],
            read_manifest(spec),
            spec["batchSize"],
            spec.get("gpuId"),
            SERVER_VERSION,
            spec["limitsImagePixels"],
            Metrics(spec["modelName"], spec["metricDefinitions"], record),
            read_config(spec),
        )
        for name, header in spec["sequenceHeaders"].items():
            setattr(self.context, f"header_key_sequence_{name}", header)
        self._handle, initialize = find_entry_point(spec["handler"])
        self._resolve(initialize(self.context))

    def run(self, requests: list[Request], responses: Responses) -> None:
        if self._is_async:
            self._resolve(self._run_together(requests, responses))
            return
        for group in self._groups(requests):
            # With continuous batching, each call is one step of those that have not ended.
            while group := [each for each in group if not each.is_done]:
                responses.flush()
                call = Call(group, self._envelope_for(group), self.context, responses)
                try:
                    if call.requests:
                        results = self._resolve(self._handle(call.data, self.context))
                        call.finish(results, self._is_continuous)
                except Exception as error:
                    call.fail(error)

    def _groups(self, requests: list[Request]) -> list[list[Request]]:
        """Handlers look only at the first request to tell what is wanted."""
        groups: dict[object, list[Request]] = {}
        for request in requests:
            is_alone = request.intent == "describe" or not self._envelope.joins_requests
            key = request.index if is_alone else request.intent
            groups.setdefault(key, []).append(request)
        return list(groups.values())

    def _envelope_for(self, group: list[Request]) -> Envelope:
        return ENVELOPES[None] if group[0].intent == "describe" else self._envelope

    async def _run_together(
        self, requests: list[Request], responses: Responses
    ) -> None:
        import asyncio

        await asyncio.gather(*(self._run_alone(each, responses) for each in requests))

    async def _run_alone(self, request: Request, responses: Responses) -> None:
        context = copy.copy(self.context)
        context.metrics = copy.copy(context.metrics)
        call = Call([request], self._envelope_for([request]), context, responses)
        try:
            if call.requests:
                results = self._handle(call.data, context)
                call.finish(
                    await results if isinstance(results, Awaitable) else results, False
                )
        except Exception as error:
            call.fail(error)
        responses.flush()

    def _resolve(self, value: Any) -> Any:
        if not isinstance(value, Awaitable):
            return value
        if self._loop is None:
            import asyncio

            try:
                # The handler may have made one at load, and started tasks on it.
                self._loop = asyncio.get_event_loop()
            except RuntimeError:
                self._loop = asyncio.new_event_loop()
        return self._loop.run_until_complete(value)


def enter_model_folder(spec: dict[str, Any]) -> None:
    folders = [spec["modelDir"], *spec["importFolders"]]
    sys.path[:0] = folders
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    os.environ["PYTHONPATH"] = os.pathsep.join([*folders, *inherited])
    os.environ.update(spec["variables"])
    os.chdir(spec["modelDir"])


def read_manifest(spec: dict[str, Any]) -> Any:
    try:
        with open(os.path.join("MAR-INF", "MANIFEST.json"), "rb") as file:
            return json.load(file)
    except (OSError, ValueError):
        return spec["manifest"]


def read_config(spec: dict[str, Any]) -> Any:
    """By PyYAML, as in TorchServe, if it is there and can read the file."""
    if "configFile" not in spec:
        return {}
    try:
        import yaml

        with open(spec["configFile"], "rb") as file:
            return yaml.safe_load(file) or {}
    except Exception:
        return _untyped(spec["config"])


def _untyped(value: Any) -> Any:
    if isinstance(value, list):
        return [_untyped(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "dict" in value:
        return {_untyped(key): _untyped(item) for key, item in value["dict"]}
    return int(value["int"]) if "int" in value else float(value["float"])
