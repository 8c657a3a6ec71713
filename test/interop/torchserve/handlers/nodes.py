"""The function nodes of every workflow here."""

from ts.utils.util import PredictionException

tries = []


def node(function):
    def entry(batch, context):
        return batch and [function(row, context) for row in batch]

    return entry


@node
def shout(row, context):
    return bytes(row["body"]).upper()


@node
def measure(row, context):
    return {"length": len(row["body"])}


@node
def show(row, context):
    return {name: repr(value) for name, value in row.items()}


@node
def join(row, context):
    """Shows each parent's bytes without their spacing, which JSON leaves open."""
    return {
        name: f"{type(value).__name__} {''.join(value.decode().split())}"
        for name, value in row.items()
    }


@node
def surroundings(row, context):
    return {
        "name": context.model_name,
        "header": context.get_request_header(0, "x-caller"),
    }


@node
def second_try(row, context):
    tries.append(row)
    if len(tries) == 1:
        raise ValueError("not yet")
    return {"tries": len(tries)}


@node
def judge(row, context):
    verdict = bytes(row["body"]).decode()
    if verdict == "status":
        context.set_response_status(422, "Odd", 0)
        return {"odd": True}
    if verdict == "header":
        context.set_response_header(0, "x-node", "judge")
        return {"fine": True}
    if verdict == "refuse":
        raise PredictionException("not this one", 422)
    raise ValueError("no verdict")
