"""The workflow's nodes, each of which passes its input on."""

from typing import Any


def pass_on(data: list[dict[str, Any]] | None, context: object) -> list[Any] | None:
    return None if data is None else [request["body"] for request in data]


n0 = n1 = n2 = n3 = n4 = n5 = n6 = pass_on
