"""One request, decoded as TorchServe gives it to a handler."""

from __future__ import annotations

import codecs
import json
from dataclasses import dataclass
from typing import Any, Callable, Dict

from .context import RequestProcessor
from .failures import bad_request
from .forms import (
    Input,
    boundary_of,
    charset_of,
    is_url_encoded_form,
    media_type_of,
    parse_multipart,
    parse_url_encoded,
)


class Headers(Dict[str, Any]):
    """Keeps the client's spelling of each name, and finds it by any."""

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
    is_done: bool = False


def decode_request(
    index: int, sent: dict[str, Any], blob: memoryview, decodes: bool
) -> Request:
    """`sent` is a `PythonRequest`, whose lengths divide up `blob`."""
    inputs = []
    for name, length in sent["inputs"]:
        inputs.append(Input(name, "", blob[:length]))
        blob = blob[length:]
    in_body = []
    if "contentType" in sent:
        in_body = _inputs_in_body(blob, sent["contentType"])
    decode: Callable[[Input], Any] = _decode if decodes else _as_bytes
    row = {**_by_name(inputs, decode), **_by_name(in_body, decode)}
    headers = Headers(
        {each.name: {"content-type": each.media_type} for each in inputs + in_body}
    )
    headers.update(sent["headers"])
    return Request(
        index, sent["id"], sent.get("intent"), row, RequestProcessor(headers)
    )


def _by_name(inputs: list[Input], decode: Callable[[Input], Any]) -> dict[str, Any]:
    """A repeated name gives a list, where TorchServe would keep only the last."""
    lists: dict[str, list[Any]] = {}
    for each in inputs:
        lists.setdefault(each.name, []).append(decode(each))
    return {name: each if len(each) > 1 else each[0] for name, each in lists.items()}


def _inputs_in_body(body: memoryview, content_type: str) -> list[Input]:
    media_type = media_type_of(content_type)
    charset = charset_of(content_type) if ";" in content_type else None
    if media_type.lower() == "application/x-www-form-urlencoded":
        if is_url_encoded_form(bytes(body[:4096])):
            return parse_url_encoded(bytes(body), charset)
    if media_type.lower() == "multipart/form-data":
        boundary = boundary_of(content_type)
        if boundary:
            return parse_multipart(bytes(body), boundary)
    return [Input("body", media_type, body, charset)]


def _as_bytes(given: Input) -> bytearray:
    return bytearray(given.data)


def _decode(given: Input) -> Any:
    is_json = given.media_type == "application/json"
    if not is_json and not given.media_type.startswith("text"):
        # A handler is not told a plain field's charset, and takes its bytes for UTF-8.
        is_other = not given.media_type and given.charset not in (None, "utf-8")
        return bytearray(_text_of(given), "utf-8") if is_other else _as_bytes(given)
    text = None if given.charset is None else _text_of(given)
    try:
        if not is_json:
            return str(given.data, "utf-8") if text is None else text
        # From bytes, it takes a byte order mark and UTF-16 too.
        source = bytes(given.data) if text is None else text
        return json.loads(source, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError):
        return _as_bytes(given)


def _text_of(given: Input) -> str:
    charset = str(given.charset)[:40]
    try:
        codec = codecs.lookup(charset).name
        # These are Python's own ways to escape text, and no charsets.
        if "escape" in codec or codec in ("idna", "punycode"):
            raise LookupError(charset)
        text = str(given.data, codec)
    except UnicodeError as error:
        raise bad_request(
            f'The input "{given.name[:80]}" is not valid {charset}, '
            "which its Content-Type names. Name its true charset."
        ) from error
    except (LookupError, ValueError) as error:
        raise bad_request(f'The charset "{charset}" is unknown. Send UTF-8.') from error
    return text[1:] if text.startswith("\ufeff") else text


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    for key, value in pairs if len(members) < len(pairs) else ():
        if members[key] is not value and members[key] != value:
            raise bad_request(
                f'The JSON has the key "{key[:80]}" twice. '
                "Give it once, with a list if it has several values."
            )
    return members
