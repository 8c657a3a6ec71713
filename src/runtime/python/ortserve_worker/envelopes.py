"""TorchServe's `service_envelope`s: what the handler gets, and the form of the response."""

from __future__ import annotations

import json
import math
from base64 import b64decode
from typing import Any

from .context import Context
from .failures import WorkerError, bad_request
from .request import Request


class Envelope:
    """None at all: the handler gets each request's inputs by name."""

    # Whether the items of several requests may share a call of the handler.
    joins_requests = True

    def open(self, request: Request, context: Context) -> list[Any]:
        return [request.row]

    def close(self, results: list[Any], request: Request, context: Context) -> Any:
        return results[0]


class BodyEnvelope(Envelope):
    def open(self, request: Request, context: Context) -> list[Any]:
        return [_content_of(request)]


class JsonEnvelope(Envelope):
    def open(self, request: Request, context: Context) -> list[Any]:
        return [_decode_instance(each) for each in _list_in(request, "instances")]

    def close(self, results: list[Any], request: Request, context: Context) -> Any:
        try:
            return json.dumps({"predictions": results})
        except TypeError as error:
            raise WorkerError(
                "Unsupported model output data type.", str(error)
            ) from error


class KServeEnvelope(Envelope):
    joins_requests = False

    def open(self, request: Request, context: Context) -> list[Any]:
        return _list_in(request, "instances")

    def close(self, results: list[Any], request: Request, context: Context) -> Any:
        return {
            "explanations" if request.intent == "explain" else "predictions": results
        }


class KServeV2Envelope(Envelope):
    joins_requests = False

    def open(self, request: Request, context: Context) -> list[Any]:
        inputs = [_decode_tensor(each) for each in _list_in(request, "inputs")]
        # Handlers that give more results than they got inputs add to the names.
        vars(context)["input_names"] = [each["name"] for each in inputs]
        given_id = str(_document_of(request).get("id") or "")
        vars(context)["input_request_id"] = given_id if given_id.strip() else request.id
        return inputs

    def close(self, results: list[Any], request: Request, context: Context) -> Any:
        names = vars(context)["input_names"]
        if len(results) > len(names):
            cause = "The kservev2 envelope names each result after an input, and there are more."
            raise WorkerError("Prediction failed", cause)
        model = (context.manifest or {}).get("model", {})
        outputs = [_encode_tensor(name, result) for name, result in zip(names, results)]
        return {
            "id": vars(context)["input_request_id"],
            "model_name": model.get("modelName"),
            "model_version": model.get("modelVersion"),
            "outputs": _choose_outputs(outputs, request),
        }


ENVELOPES: dict[str | None, Envelope] = {
    None: Envelope(),
    "body": BodyEnvelope(),
    "json": JsonEnvelope(),
    "kserve": KServeEnvelope(),
    "kservev2": KServeV2Envelope(),
}


_RESPONSE_KEYS = {"instances": "predictions", "inputs": "outputs"}


def _content_of(request: Request) -> Any:
    return request.row.get("data") or request.row.get("body")


def _document_of(request: Request) -> dict[str, Any]:
    content = _content_of(request)
    if isinstance(content, (str, bytearray)):
        try:
            content = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise bad_request(f"The body is not valid JSON: {error}") from error
        request.row = {"body": content}
    return content if isinstance(content, dict) else {}


def _list_in(request: Request, key: str) -> list[Any]:
    document = _document_of(request)
    # In a workflow, the body is what the envelope made of the parent's results.
    items = document.get(key, document.get(_RESPONSE_KEYS[key]))
    if isinstance(items, list) and items:
        return items
    raise bad_request(f'The service_envelope needs a JSON body with a list of "{key}".')


def _choose_outputs(outputs: list[dict[str, Any]], request: Request) -> list[Any]:
    document = _document_of(request)
    # With no "inputs", the "outputs" are a parent's results.
    wanted = document.get("outputs") if "inputs" in document else None
    if not wanted:
        return outputs
    by_name = {output["name"]: output for output in outputs}
    chosen = []
    for entry in wanted if isinstance(wanted, list) else [None]:
        fields = entry if isinstance(entry, dict) else {}
        name = fields.get("name")
        if not isinstance(name, str) or name not in by_name:
            known = ", ".join(map(str, by_name))
            raise bad_request(f"There is no output {name!r}. The outputs are {known}.")
        parameters = fields.get("parameters")
        if isinstance(parameters, dict) and parameters.get("classification"):
            raise bad_request('The kservev2 envelope cannot apply "classification".')
        chosen.append(by_name[name])
    return chosen


def _decode_instance(instance: Any) -> Any:
    def decode(value: Any) -> Any:
        is_encoded = isinstance(value, dict) and value.keys() == {"b64"}
        try:
            return b64decode(value["b64"]) if is_encoded else value
        except (TypeError, ValueError) as error:
            raise bad_request(f'A "b64" value is not base64: {error}') from error

    instance = decode(instance)
    if not isinstance(instance, dict):
        return instance
    return {name: decode(value) for name, value in instance.items()}


def _decode_tensor(tensor: Any) -> dict[str, Any]:
    try:
        if tensor["datatype"] == "BYTES":
            # TorchServe gives the first element, and loses any others.
            elements = tensor["data"]
            data = elements if len(elements) > 1 else elements[0]
        else:
            data = _reshape(_one_type(_flatten(tensor["data"])), tensor["shape"])
        return {**tensor, "name": tensor["name"], "data": data}
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        rule = "Each input needs a name, a datatype, and data that fill its shape"
        raise bad_request(f"{rule}: {error}") from error


def _reshape(values: list[Any], shape: list[int]) -> Any:
    known = math.prod(size for size in shape if size != -1)
    shape = [len(values) // known if size == -1 else size for size in shape]
    if math.prod(shape) != len(values) or min(shape, default=0) < 0:
        raise ValueError(f"{len(values)} values do not fill {shape}")
    if not values:
        return values
    for size in reversed(shape):
        values = [values[start : start + size] for start in range(0, len(values), size)]
    return values[0]


def _flatten(value: Any) -> list[Any]:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if not isinstance(value, (list, tuple)):
        return [value]
    return [item for each in value for item in _flatten(each)]


def _one_type(values: list[Any]) -> list[Any]:
    """Mixed values take the widest of their types, as in a NumPy array."""
    types = set(map(type, values))
    if len(types) > 1 and types <= {bool, int, float, str}:
        widest = next(each for each in (str, float, int) if each in types)
        return [widest(value) for value in values]
    return values


def _encode_tensor(name: str, result: Any) -> dict[str, Any]:
    values = _one_type(_flatten(result))
    datatype = _datatype_of(result, values)
    return {"name": name, "datatype": datatype, "data": values, "shape": [len(values)]}


def _datatype_of(result: Any, values: list[Any]) -> str:
    while isinstance(result, (list, tuple)) and result:
        result = result[0]
    element = str(getattr(result, "dtype", "")).rpartition(".")[2]
    if element.startswith(("float", "int", "uint")):
        return element.upper().replace("FLOAT", "FP")
    plain = {bool: "BOOL", int: "INT64", float: "FP64"}
    return plain.get(type(values[0]), "BYTES") if values else "FP64"
