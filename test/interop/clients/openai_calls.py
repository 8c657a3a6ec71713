"""Makes the calls of `support/openai.js` with OpenAI's Python client, and prints their outcomes."""

import json
import sys
from operator import attrgetter
from pathlib import Path

import openai
from openai.pagination import SyncPage

PLAN = json.loads(sys.argv[1])


def result_of(client: openai.OpenAI, method: str, argument: object) -> object:
    function = attrgetter(method)(client)
    answer = function(argument) if isinstance(argument, str) else function(**argument)
    if isinstance(answer, SyncPage | openai.Stream):
        return [item.to_dict(warnings=False) for item in answer]
    return answer if isinstance(answer, str) else answer.to_dict(warnings=False)


def describe(error: openai.APIError) -> dict[str, object]:
    return {
        "kind": type(error).__name__,
        "status": getattr(error, "status_code", None),
        "code": error.code,
        "type": error.type,
        "message": error.message,
        "requestId": getattr(error, "request_id", None),
    }


def outcome_of(
    method: str, argument: object = None, key: str = PLAN["key"], file: str = ""
) -> dict[str, object]:
    if file and isinstance(argument, dict):
        argument = {**argument, "file": Path(file)}
    sent: list[object] = []
    counting = openai.DefaultHttpxClient(event_hooks={"request": [sent.append]})
    with openai.OpenAI(base_url=PLAN["url"], api_key=key, http_client=counting) as it:
        try:
            outcome = {"result": result_of(it, method, argument or {})}
        except openai.APIError as error:
            outcome = {"error": describe(error)}
    return {**outcome, "tries": len(sent)}


print(json.dumps({name: outcome_of(**call) for name, call in PLAN["calls"].items()}))
