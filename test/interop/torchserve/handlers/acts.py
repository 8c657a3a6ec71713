"""Does what each request's body names: one kind of result, status, stream or failure."""

import os
import signal
import time
from pathlib import Path

from ts.handler_utils.utils import send_intermediate_predict_response
from ts.utils.util import PredictionException

RESULTS = {
    "text": "plain, é and 猫",
    "empty-text": "",
    "json-text": '{"already": "json"}',
    "bytes": b"\x00\xff\x10raw",
    "bytearray": bytearray(b"mutable"),
    "dict": {"b": [1, 2.5, None], "a": {"nested": True}},
    "list": [1, "two", [3]],
    "tuple": (1, 2),
    "int": 7,
    "big-int": 2**63 + 1,
    "floats": [1.0, 1e-7, 1e22, -0.0],
    "not-finite": [float("nan"), float("inf"), float("-inf")],
    "true": True,
    "none": None,
    "accents": {"é": "猫 <&>"},
    "number-keys": {1: "one", 2.5: "more", None: "none"},
    "set": {1},
    "nested-bytes": {"inner": b"x"},
    "large": "x" * 5000,
}
ERRORS = {
    "value-error": ValueError("no good"),
    "memory-error": MemoryError(),
    "cuda-memory": RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB"),
    "cuda-mention": ValueError("the caption mentions CUDA"),
    "default-refusal": PredictionException("refused"),
}


def handle(batch, context):
    if batch is None:
        return None
    if context.get_request_header(0, "describe") == "True":
        return ["not an object"]
    acts = [bytes(row["body"]).decode() for row in batch]
    if "not-a-list" in acts:
        return {"answer": 1}
    if "nothing" in acts:
        return None
    if "too-many" in acts:
        return ["extra"] * (len(batch) + 1)
    if "too-few" in acts:
        return []
    return [perform(act, index, context) for index, act in enumerate(acts)]


def perform(act, index, context):
    name, _, argument = act.partition(" ")
    if name in RESULTS:
        return RESULTS[name]
    if name in ERRORS:
        raise ERRORS[name]
    return globals()[name.replace("-", "_")](argument, index, context)


def refuse(code, index, context):
    raise PredictionException(f"refused: {code}", int(code))


def status(argument, index, context):
    code, _, phrase = argument.partition(" ")
    context.set_response_status(int(code), phrase, index)
    return {"seen": context.get_response_status(index)}


def status_for_all(code, index, context):
    context.set_all_response_status(int(code), "All")
    return "everyone"


def content_type(value, index, context):
    context.set_response_content_type(index, value)
    return {"seen": context.get_response_content_type(index)}


def header(argument, index, context):
    context.set_response_header(index, *argument.split("="))
    return context.get_response_headers(index)


def processor(_, index, context):
    own = context.request_processor[index]
    before = [own.get_response_status_code(), own.get_response_status_phrase()]
    own.report_status(201, reason_phrase="Made")
    own.add_response_property("x-made", "yes")
    return {
        "before": before,
        "after": [own.get_response_status_code(), own.get_response_status_phrase()],
        "header": own.get_response_header("x-made"),
        "headers": own.get_response_headers(),
        "explain": own.get_request_property("explain"),
        "path": own.get_request_properties()["url_path"],
    }


def batch_size(_, index, context):
    return len(context.request_ids)


def noisy(_, index, context):
    print("a line on stdout")
    os.write(1, b"\x00\xff bytes on stdout\n")
    return "heard"


def send(value, context):
    send_intermediate_predict_response(
        [value], context.request_ids, "More", 200, context
    )


def stream(kind, index, context):
    for piece in ["one ", "two "] if kind == "text" else [RESULTS[kind]] * 2:
        send(piece, context)
    return "end" if kind == "text" else RESULTS[kind]


def stream_with_status(_, index, context):
    context.set_response_status(206, "Pieces", index)
    context.set_response_content_type(index, "text/event-stream")
    context.set_response_header(index, "x-early", "sent")
    send("data: 1\n\n", context)
    context.set_response_header(index, "x-late", "too late")
    return "data: 2\n\n"


def stream_then_fail(_, index, context):
    send("one ", context)
    raise ValueError("after the first piece")


def hold(gate, index, context):
    """Says that it has begun, and waits until the caller opens the gate."""
    Path(f"{gate}.reached").touch()
    while not Path(f"{gate}.open").exists():
        time.sleep(0.01)
    return "let go"


def hang(*_):
    signal.pause()


def crash(*_):
    os._exit(1)


def killed(*_):
    os.kill(os.getpid(), signal.SIGKILL)
