"""One request, decoded as TorchServe gives it to a handler."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, Callable, Dict

from .context import RequestProcessor
from .forms import Input, boundary_of, media_type_of, parse_multipart, parse_url_encoded


class Headers(Dict[str, Any]):
    """Keeps the caller's spelling of each name, and finds it by any."""

    def __missing__(self, key: str) -> Any:
        for name, value in self.items():
            if isinstance(value, str) and name.lower() == str(key).lower():
                return value
        raise KeyError(key)

    def __contains__(self, key: Any) -> bool:
        return self.get(key) is not None

    def get(self, key: str, default: Any = None) -> Any:
        try:
            return self[key]
        except KeyError:
            return default


@dataclass
class Request:
    # Its place in the server's batch.
    index: int
    id: str
    intent: str | None
    row: dict[str, Any]
    processor: RequestProcessor
    is_answered: bool = False


def decode_request(
    index: int, sent: dict[str, Any], blob: memoryview, decodes: bool
) -> Request:
    """`sent` is a `PythonRequest`, whose lengths divide up `blob`."""
    inputs = []
    for name, length in sent["inputs"]:
        inputs.append(Input(name, "", blob[:length]))
        blob = blob[length:]
    if "contentType" in sent:
        inputs += _inputs_in_body(blob, sent["contentType"])
    decode: Callable[[Input], Any] = _decode if decodes else _as_bytes
    row = {each.name: decode(each) for each in inputs}
    headers = Headers({each.name: {"content-type": each.media_type} for each in inputs})
    headers.update(sent["headers"])
    return Request(
        index, sent["id"], sent.get("intent"), row, RequestProcessor(headers)
    )


def _inputs_in_body(body: memoryview, content_type: str) -> list[Input]:
    media_type = media_type_of(content_type)
    if media_type.lower() == "application/x-www-form-urlencoded":
        return parse_url_encoded(bytes(body))
    if media_type.lower() == "multipart/form-data":
        boundary = boundary_of(content_type)
        if boundary:
            return parse_multipart(bytes(body), boundary)
    return [Input("body", media_type, body)]


def _as_bytes(given: Input) -> bytearray:
    return bytearray(given.data)


def _decode(given: Input) -> Any:
    try:
        if given.media_type == "application/json":
            # From bytes, it takes a byte order mark and UTF-16 too.
            return json.loads(bytes(given.data))
        if given.media_type.startswith("text"):
            return str(given.data, "utf-8")
    except (ValueError, RecursionError):
        pass
    return _as_bytes(given)
