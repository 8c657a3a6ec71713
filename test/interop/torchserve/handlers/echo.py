"""Tells each caller what its request looked like to the handler."""


def shown(value):
    if isinstance(value, (bytes, bytearray)):
        return f"{type(value).__name__} {bytes(value)!r}"
    return f"{type(value).__name__} {value!r}"


def handle(batch, context):
    if batch is None:
        return None
    return [report(row, index, context) for index, row in enumerate(batch)]


def report(row, index, context):
    def header(name):
        return context.get_request_header(index, name)

    if header("describe") == "True":
        return {"described": context.model_name, "inputs": list(row)}
    if header("x-show") == "headers":
        return context.get_all_request_header(index)
    if header("x-show"):
        return {name: header(name) for name in header("x-show").split(",")}
    return {name: shown(value) for name, value in row.items()}
