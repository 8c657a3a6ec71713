"""Handlers that show what an envelope passes on."""


def shown(items, context):
    return items and [repr(item) for item in items]


def tensors(inputs, context):
    """Answers each KServe v2 input with its data, or with what it was given."""
    return inputs and [
        repr(tensor) if tensor["name"] == "show" else tensor["data"]
        for tensor in inputs
    ]
