"""Splits the bodies of HTML forms into their fields."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from .failures import bad_request

MAX_FIELDS = 10_000
MAX_PART_HEAD_BYTES = 16_384


# `curl -d` gives the form type to whatever was typed. src/base/formats/forms.ts has the same rules.
FIRST_FIELD = re.compile(rb'[^\0- "{}<>?=]*=')
NEXT_FIELD = re.compile(rb'&(?=[^\0- "{}<>?=&]*=)')
# No encoder leaves these as they are.
TYPED_BY_HAND = re.compile(rb'[\t\n\r "]')
OPEN_URL = re.compile(rb'\?[^\t\n\r ?=]+=[^\t\n\r "]*\Z')


class Input(NamedTuple):
    name: str
    # Empty for a plain field.
    media_type: str
    data: bytes | memoryview
    charset: str | None = None


def media_type_of(content_type: str) -> str:
    """Keeps its case, since TorchServe decodes only a type that is in lower case."""
    return content_type.partition(";")[0].strip()


def boundary_of(content_type: str) -> str | None:
    return _parameter(content_type, "boundary")


def charset_of(content_type: str) -> str | None:
    """`binary` is what `file --mime` writes for no charset."""
    named = (_parameter(content_type, "charset") or "").strip("'").lower()
    return None if named in ("", "binary") else named


def is_url_encoded_form(body: bytes) -> bool:
    return not body or FIRST_FIELD.match(body, 0, 4096) is not None


def parse_url_encoded(body: bytes, charset: str | None) -> list[Input]:
    _check_count(body, b"&")
    inputs = []
    for pair in _pairs_in(body.rstrip(b"\r\n")):
        encoded_name, _, value = pair.partition(b"=")
        name = _unquote(encoded_name).decode(errors="replace")
        inputs.append(Input(name, "", _value_of(name, value), charset))
    return inputs


def _pairs_in(body: bytes) -> list[bytes]:
    """In a value typed by hand, "&" ends it only before the next name, and not within a URL."""
    pairs: list[list[bytes]] = []
    is_in_url = False
    for piece in NEXT_FIELD.split(body):
        is_typed = TYPED_BY_HAND.search(piece) is not None
        if is_in_url:
            pairs[-1].append(piece)
        elif is_typed:
            pairs.append([piece])
        else:
            pairs += ([each] for each in piece.split(b"&") if each)
        if is_typed:
            is_in_url = OPEN_URL.search(piece[-1000:]) is not None
    return [b"&".join(pieces) for pieces in pairs]


def _value_of(name: str, value: bytes) -> bytes:
    if not TYPED_BY_HAND.search(value):
        return _unquote(value)
    if escaped := re.search(rb"%[0-9a-fA-F]{2}", value):
        raise bad_request(
            f'The form field "{name[:80]}" has spaces or quotes that are not encoded, '
            f"so it is unclear whether {escaped[0].decode()} is. Encode all of it, "
            "as curl --data-urlencode does, or send it as text/plain."
        )
    return value


def _unquote(text: bytes) -> bytes:
    return unquote_to_bytes(text.replace(b"+", b" "))


def parse_multipart(body: bytes, boundary: str) -> list[Input]:
    marker = b"--" + boundary.encode("latin-1", "replace")
    # Bodies that were typed by hand have bare line feeds.
    line_end = b"\n" if marker + b"\r\n" not in body else b"\r\n"
    inputs: list[Input] = []
    _check_count(body, marker)
    for part in (line_end + body).split(line_end + marker)[1:]:
        if part.startswith(b"--"):
            return inputs
        inputs.append(_parse_part(part, line_end))
    raise bad_request(
        "The multipart body is cut short, or has another boundary than it names."
    )


def _parse_part(part: bytes, line_end: bytes) -> Input:
    head_end = part.find(line_end * 2, 0, MAX_PART_HEAD_BYTES)
    if head_end < 0:
        raise bad_request(
            "A part of the multipart body has no empty line after its headers."
        )
    lines = part[:head_end].decode(errors="replace").split(line_end.decode())
    pairs = (line.partition(":") for line in lines)
    headers = {name.strip().lower(): value for name, _, value in pairs}
    disposition = headers.get("content-disposition", "")
    encoding = headers.get("content-transfer-encoding", "").strip().lower()
    if encoding not in ("", "binary", "7bit", "8bit"):
        raise bad_request(
            "A part of the multipart body has a Content-Transfer-Encoding. "
            "Send its bytes as they are."
        )
    content_type = headers.get("content-type", "application/octet-stream")
    is_file = _parameter(disposition, r"filename\*?") is not None
    media_type = media_type_of(content_type) if is_file else ""
    data = memoryview(part)[head_end + 2 * len(line_end) :]
    name = _parameter(disposition, "name") or ""
    return Input(name, media_type, data, charset_of(content_type))


def _parameter(header: str, name: str) -> str | None:
    found = re.search(rf';\s*{name}=(?:"([^"]*)"|([^;\s]*))', header, re.IGNORECASE)
    return None if found is None else found[1] or found[2] or ""


def _check_count(body: bytes, separator: bytes) -> None:
    if body.count(separator) > MAX_FIELDS:
        raise bad_request(
            f"The form has more than {MAX_FIELDS} fields, which is the limit. "
            "If the body is not a form, give it its own Content-Type."
        )
