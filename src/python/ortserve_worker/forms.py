"""Splits the bodies of HTML forms into their fields."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from .failures import bad_request

MOST_FIELDS = 10_000
LONGEST_PART_HEAD = 16_384


class Input(NamedTuple):
    name: str
    # Empty for a plain field.
    media_type: str
    data: bytes | memoryview


def media_type_of(content_type: str) -> str:
    """Keeps its case, since TorchServe decodes only a type that is in lower case."""
    return content_type.partition(";")[0].strip()


def boundary_of(content_type: str) -> str | None:
    return _parameter(content_type, "boundary")


def parse_url_encoded(body: bytes) -> list[Input]:
    def decode(text: bytes) -> bytes:
        return unquote_to_bytes(text.replace(b"+", b" "))

    fields = _split(body.rstrip(b"\r\n"), b"&")
    # TorchServe drops a last field that has no value, such as JSON sent by `curl -d`.
    if b"=" not in fields[-1]:
        fields.pop()
    pairs = [field.partition(b"=") for field in fields if field]
    return [
        Input(decode(name).decode(errors="replace"), "", decode(value))
        for name, _, value in pairs
    ]


def parse_multipart(body: bytes, boundary: str) -> list[Input]:
    marker = b"--" + boundary.encode("latin-1", "replace")
    # Bodies that were typed by hand have bare line feeds.
    line_end = b"\n" if marker + b"\r\n" not in body else b"\r\n"
    inputs: list[Input] = []
    for part in _split(line_end + body, line_end + marker)[1:]:
        if part.startswith(b"--"):
            return inputs
        inputs.append(_parse_part(part, line_end))
    raise bad_request(
        "The multipart body is cut short, or has another boundary than it names."
    )


def _parse_part(part: bytes, line_end: bytes) -> Input:
    head_end = part.find(line_end * 2, 0, LONGEST_PART_HEAD)
    if head_end < 0:
        raise bad_request(
            "A part of the multipart body has no empty line after its headers."
        )
    lines = part[:head_end].decode(errors="replace").split(line_end.decode())
    pairs = (line.partition(":") for line in lines)
    headers = {name.strip().lower(): value for name, _, value in pairs}
    disposition = headers.get("content-disposition", "")
    media_type = ""
    if _parameter(disposition, r"filename\*?") is not None:
        media_type = media_type_of(
            headers.get("content-type", "application/octet-stream")
        )
    data = memoryview(part)[head_end + 2 * len(line_end) :]
    return Input(_parameter(disposition, "name") or "", media_type, data)


def _parameter(header: str, name: str) -> str | None:
    found = re.search(rf';\s*{name}=(?:"([^"]*)"|([^;\s]*))', header, re.IGNORECASE)
    return None if found is None else found[1] or found[2] or ""


def _split(body: bytes, separator: bytes) -> list[bytes]:
    if body.count(separator) > MOST_FIELDS:
        raise bad_request(
            f"The form has more than {MOST_FIELDS} fields, which is the limit. "
            "If the body is not a form, give it its own Content-Type."
        )
    return body.split(separator)
