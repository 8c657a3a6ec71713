"""Several entry points in one module, of which the handler's name picks one."""

calls = []


class Overruled:
    def initialize(self, context):
        raise AssertionError("a function outranks a class")


def handle(batch, context):
    calls.append(batch and len(batch))
    return batch and [{"entry": "handle", "calls": calls}] * len(batch)


def other(batch, context):
    return batch and ["other"] * len(batch)


def identity(batch, context):
    version = context.manifest and context.manifest["model"]["modelVersion"]
    return batch and [f"{context.model_name} at {version}"] * len(batch)


def fails_to_load(batch, context):
    raise ValueError("no weights")


def too_large_to_load(batch, context):
    raise MemoryError
