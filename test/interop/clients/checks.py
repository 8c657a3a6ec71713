"""Runs a script's checks in one process, and prints their outcomes for `support/clients.js`."""

import asyncio
import contextlib
import inspect
import json
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from types import SimpleNamespace

settings = SimpleNamespace(**json.loads(sys.argv[1]))
_checks: list[tuple[str, Callable, list]] = []


class Way(SimpleNamespace):
    """One of a client's transports, and what a check needs to know of it."""

    name: str


def check(*ways: Way) -> Callable[[Callable], Callable]:
    """Registers a function, to be called once with each of `ways`, or else once with nothing."""

    def register(function: Callable) -> Callable:
        name = function.__name__.replace("_", " ")
        _checks.extend((f"{way.name}: {name}", function, [way]) for way in ways)
        if not ways:
            _checks.append((name, function, []))
        return function

    return register


def same(found: object, wanted: object) -> None:
    assert found == wanted, f"{found!r} is not {wanted!r}"


@contextlib.contextmanager
def raises(kind: type[Exception], pattern: str) -> Iterator[SimpleNamespace]:
    caught = SimpleNamespace(error=None)
    try:
        yield caught
    except kind as error:
        assert re.search(pattern, str(error), re.DOTALL), f"{error} lacks {pattern}"
        caught.error = error
    else:
        raise AssertionError(f"No {kind.__name__} with {pattern}")


def run_checks() -> None:
    outcomes = []
    with contextlib.redirect_stdout(sys.stderr):
        for name, function, arguments in _checks:
            failure = None
            try:
                result = function(*arguments)
                if inspect.iscoroutine(result):
                    asyncio.run(result)
            except Exception:
                failure = traceback.format_exc(limit=6)
            outcomes.append({"name": name, "failure": failure})
    print(json.dumps(outcomes))
