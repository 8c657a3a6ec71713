"""NVIDIA's `tritonclient`, over HTTP and gRPC."""

import queue
from collections.abc import Iterable

import grpc
import numpy as np
import tritonclient.grpc as grpcclient
import tritonclient.http as httpclient
from checks import Way, check, raises, run_checks, same, settings
from tensors import ROWS, SAMPLES, same_tensor
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

INFERENCE, MANAGEMENT = (
    {"authorization": f"Bearer {settings.keys[api]}"}
    for api in ("inference", "management")
)
HTTP = Way(
    name="HTTP",
    api=httpclient,
    client=httpclient.InferenceServerClient(settings.http.removeprefix("http://")),
    as_json={},
    statuses={"bad": "400", "absent": "404", "key": "400", "failed": "503"},
)
GRPC = Way(
    name="gRPC",
    api=grpcclient,
    client=grpcclient.InferenceServerClient(settings.grpc),
    as_json={"as_json": True},
    statuses={
        "bad": "StatusCode.INVALID_ARGUMENT",
        "absent": "StatusCode.NOT_FOUND",
        "key": "StatusCode.PERMISSION_DENIED",
        "failed": "StatusCode.INTERNAL",
    },
)


def inputs_of(way: Way, values: np.ndarray, name: str = "x", **encoding: bool) -> list:
    tensor = way.api.InferInput(name, values.shape, np_to_triton_dtype(values.dtype))
    return [tensor.set_data_from_numpy(values, **encoding)]


def infer(
    way: Way,
    model: str,
    values: np.ndarray = ROWS,
    name: str = "x",
    headers: dict | None = INFERENCE,
    **options: object,
) -> httpclient.InferResult | grpcclient.InferResult:
    inputs = options.pop("inputs", None) or inputs_of(way, values, name)
    # The HTTP client writes into the headers that it is given.
    return way.client.infer(model, inputs, headers={**(headers or {})}, **options)


def read(
    way: Way, call: str, *arguments: str, headers: dict | None = INFERENCE
) -> dict | list:
    return getattr(way.client, call)(*arguments, headers=headers, **way.as_json)


def numbers(values: Iterable[int | str]) -> list[int]:
    """The JSON form of a gRPC message has its 64-bit numbers as texts."""
    return [int(value) for value in values]


def counts_of(way: Way, model: str) -> np.ndarray:
    [stats] = read(way, "get_inference_statistics", model)["model_stats"]
    success = stats["inference_stats"]["success"]
    counts = [stats.get(f"{it}_count", 0) for it in ("inference", "execution")]
    return np.array(numbers([*counts, success.get("count", 0)]))


@check(HTTP, GRPC)
def health(way: Way) -> None:
    same([way.client.is_server_live(), way.client.is_server_ready()], [True, True])
    for name, version, is_ready in [
        ("affine", "", True),
        ("affine", "1", True),
        ("affine", "2", False),
        ("twice", "", True),
        ("absent", "", False),
    ]:
        same(way.client.is_model_ready(name, version, headers=INFERENCE), is_ready)


@check(HTTP, GRPC)
def metadata(way: Way) -> None:
    server = read(way, "get_server_metadata")
    same(server["name"], "ortserve")
    assert {"binary_tensor_data", "statistics"} <= set(server["extensions"])
    model = read(way, "get_model_metadata", "affine")
    same([model["name"], model["platform"]], ["affine", "onnx_onnxv1"])
    for [tensor], name in [(model["inputs"], "x"), (model["outputs"], "y")]:
        found = [tensor["name"], tensor["datatype"], numbers(tensor["shape"])]
        same(found, [name, "FP32", [-1, 4]])


def config_of(way: Way, model: str) -> dict:
    answer = read(way, "get_model_config", model)
    return answer["config"] if way is GRPC else answer


@check(HTTP, GRPC)
def a_triton_folder_has_its_versions_and_config(way: Way) -> None:
    same(sorted(read(way, "get_model_metadata", "scale")["versions"]), ["1", "3"])
    same_tensor(infer(way, "scale").as_numpy("y"), 3 * ROWS + 1)
    same_tensor(infer(way, "scale", model_version="1").as_numpy("y"), ROWS + 1)
    config = config_of(way, "scale")
    same([config["platform"], config["max_batch_size"]], ["onnxruntime_onnx", 8])
    same(int(config["dynamic_batching"]["max_queue_delay_microseconds"]), 2000)
    same(config["instance_group"], [{"kind": "KIND_CPU", "count": 1}])
    for [tensor], name in [(config["input"], "x"), (config["output"], "y")]:
        same([tensor["name"], numbers(tensor["dims"])], [name, [4]])


@check(HTTP, GRPC)
def every_datatype_as_raw_bytes(way: Way) -> None:
    for datatype, values in SAMPLES.items():
        same_tensor(infer(way, datatype, values).as_numpy("y"), values)
        data_type = f"TYPE_{datatype}".replace("BYTES", "STRING")
        same(config_of(way, datatype)["input"][0]["data_type"], data_type)


@check(HTTP)
def every_datatype_as_json(way: Way) -> None:
    outputs = [httpclient.InferRequestedOutput("y", binary_data=False)]
    for datatype, values in SAMPLES.items():
        inputs = inputs_of(way, values, binary_data=False)
        result = infer(way, datatype, inputs=inputs, outputs=outputs)
        assert "data" in result.get_output("y")
        same_tensor(result.as_numpy("y"), values)


def typed_request(
    datatype: str, values: np.ndarray
) -> tuple[service_pb2.ModelInferRequest, str]:
    field = {"INT": "int", "UINT": "uint"}.get(datatype.rstrip("81632"), datatype)
    request = service_pb2.ModelInferRequest(model_name=datatype)
    tensor = request.inputs.add(name="x", datatype=datatype, shape=values.shape)
    field = f"{field.lower()}_contents"
    getattr(tensor.contents, field).extend(values.flatten().tolist())
    return request, field


@check(GRPC)
def every_datatype_as_typed_contents_in_both_packages(_: Way) -> None:
    metadata = list(INFERENCE.items())
    with grpc.insecure_channel(settings.grpc) as channel:
        standard = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer
        torchserve = channel.unary_unary(
            "/org.pytorch.serve.grpc.openinference.GRPCInferenceService/ModelInfer",
            service_pb2.ModelInferRequest.SerializeToString,
            service_pb2.ModelInferResponse.FromString,
        )
        for datatype, values in SAMPLES.items():
            if datatype == "FP16":
                continue
            request, field = typed_request(datatype, values)
            result = grpcclient.InferResult(standard(request, metadata=metadata))
            same_tensor(result.as_numpy("y"), values)
            [output] = torchserve(request, metadata=metadata).outputs
            same(list(getattr(output.contents, field)), values.flatten().tolist())


@check(HTTP, GRPC)
def odd_sizes_and_values(way: Way) -> None:
    for values in [
        np.zeros((0, 3), np.float32),
        np.array([[np.nan, np.inf, -np.inf]], np.float32),
        # Over gRPC's usual limit of 4 MiB.
        np.arange(1_250_000, dtype=np.float32).reshape(2, -1),
    ]:
        same_tensor(infer(way, "FP32", values).as_numpy("y"), values)


@check(HTTP, GRPC)
def compression(way: Way) -> None:
    values = np.tile(ROWS, (500, 1))
    options = ["request_", "response_"] if way is HTTP else [""]
    for algorithm in ("gzip", "deflate"):
        chosen = {f"{it}compression_algorithm": algorithm for it in options}
        same_tensor(
            infer(way, "affine", values, **chosen).as_numpy("y"), 2 * values + 1
        )


@check(HTTP, GRPC)
def the_id_comes_back_and_queue_parameters_do_no_harm(way: Way) -> None:
    options = {"priority": 1, "timeout": 60_000_000}
    result = infer(way, "affine", request_id="mine", **options)
    response = result.get_response(**way.as_json)
    same([response["id"], response["model_name"]], ["mine", "affine"])


@check(HTTP, GRPC)
def class_count(way: Way) -> None:
    outputs = [way.api.InferRequestedOutput("y", class_count=2)]
    wanted = [[b"9.000000:1", b"7.000000:2"], [b"17.000000:0", b"15.000000:3"]]
    same(infer(way, "affine", outputs=outputs).as_numpy("y").tolist(), wanted)


@check(HTTP, GRPC)
def statistics(way: Way) -> None:
    before = counts_of(way, "affine")
    infer(way, "affine")
    same((counts_of(way, "affine") - before).tolist(), [len(ROWS), 1, 1])
    everything = read(way, "get_inference_statistics")["model_stats"]
    assert {"affine", "scale", "twice"} <= {it["name"] for it in everything}


@check(HTTP, GRPC)
def a_workflow(way: Way) -> None:
    same(read(way, "get_model_metadata", "twice")["inputs"][0]["name"], "x")
    same_tensor(infer(way, "twice").as_numpy("y"), 4 * ROWS + 3)


@check(HTTP, GRPC)
def a_python_handler_in_the_kservev2_envelope(way: Way) -> None:
    # The envelope names a result after its input, and flattens it.
    sums = ROWS.sum(axis=1, dtype=np.float64)
    result = infer(way, "sums", request_id="mine")
    same_tensor(result.as_numpy("x"), sums)
    same(result.get_response(**way.as_json)["id"], "mine")
    text = np.array(["猫 cat".encode()], object)
    same_tensor(
        infer(way, "sums", text).as_numpy("x"), np.array(["猫 CAT".encode()], object)
    )
    if way is HTTP:
        inputs = inputs_of(way, ROWS, binary_data=False)
        result = infer(way, "sums", inputs=inputs)
        same_tensor(result.as_numpy("x"), sums)


@check(HTTP, GRPC)
def errors(way: Way) -> None:
    unknown = [way.api.InferRequestedOutput("z")]
    for status, pattern, call in [
        ("absent", "Model not found: absent", lambda: infer(way, "absent")),
        ("absent", "version: 9", lambda: infer(way, "affine", model_version="9")),
        ("absent", "not found", lambda: read(way, "get_model_config", "absent")),
        ("bad", 'no input "z"', lambda: infer(way, "affine", name="z")),
        ("bad", r"expected \[N, 4\]", lambda: infer(way, "affine", ROWS[:, :3])),
        ("bad", "is float64", lambda: infer(way, "twice", ROWS.astype(np.float64))),
        ("bad", 'no output "z"', lambda: infer(way, "affine", outputs=unknown)),
        ("failed", "Prediction failed", lambda: infer(way, "sums", ROWS[0])),
    ]:
        with raises(InferenceServerException, pattern) as caught:
            call()
        same(caught.error.status(), way.statuses[status])
        assert "org.pytorch" not in caught.error.message()


@check(HTTP, GRPC)
def tokens(way: Way) -> None:
    for call in [
        lambda: infer(way, "affine", headers=None),
        lambda: infer(way, "affine", headers=MANAGEMENT),
        lambda: read(way, "get_model_metadata", "affine", headers=None),
        lambda: read(way, "get_inference_statistics", headers=None),
        lambda: read(way, "get_model_repository_index"),
        lambda: way.client.load_model("spare", headers=INFERENCE),
        lambda: way.client.unload_model("affine", headers=INFERENCE),
    ]:
        with raises(InferenceServerException, "Token Authorization failed") as caught:
            call()
        same(caught.error.status(), way.statuses["key"])


@check(HTTP, GRPC)
def the_repository(way: Way) -> None:
    def state() -> list[str]:
        index = read(way, "get_model_repository_index", headers=MANAGEMENT)
        entries = index["models"] if way is GRPC else index
        return [it["state"] for it in entries if it["name"] == "spare"]

    same(state(), ["UNAVAILABLE"])
    way.client.load_model("spare", headers=MANAGEMENT)
    same(state(), ["READY"])
    same_tensor(infer(way, "spare").as_numpy("y"), 2 * ROWS + 1)
    way.client.unload_model("spare", headers=MANAGEMENT)
    same(state(), ["UNAVAILABLE"])
    same(way.client.is_model_ready("spare", headers=INFERENCE), False)
    with raises(InferenceServerException, "no model named absent"):
        way.client.load_model("absent", headers=MANAGEMENT)
    with raises(InferenceServerException, "cannot be uploaded"):
        files = {"file:1/model.onnx": b"model"}
        way.client.load_model("spare", headers=MANAGEMENT, config="{}", files=files)


def stream(
    requests: Iterable[tuple[str, np.ndarray]], headers: dict | None = INFERENCE
) -> list:
    """The result or the error of each `(model, values)`, in the order of their arrival."""
    arrivals = queue.SimpleQueue()
    with grpcclient.InferenceServerClient(settings.grpc) as client:
        client.start_stream(
            lambda result, error: arrivals.put(error or result), headers=headers
        )
        for number, (model, values) in enumerate(requests):
            inputs = inputs_of(GRPC, values)
            client.async_stream_infer(model, inputs, request_id=str(number))
    return [arrivals.get() for _ in range(arrivals.qsize())]


@check(GRPC)
def one_stream_fills_batches_and_keeps_its_order(way: Way) -> None:
    # "five" waits for a full batch, so each answer of "affine" is ready before an earlier one.
    rows = [ROWS[:1] + number for number in range(200)]
    results = stream(zip(["five", "affine"] * 100, rows, strict=True))
    same([it.get_response().id for it in results], [str(it) for it in range(200)])
    for result, row in zip(results, rows, strict=True):
        same_tensor(result.as_numpy("y"), 2 * row + 1)
    same(counts_of(way, "five").tolist(), [100, 20, 100])


@check(GRPC)
def a_stream_of_large_tensors_loses_none(_: Way) -> None:
    tensors = [np.full((1, 50_000), number, np.float32) for number in range(100)]
    results = stream(("FP32", it) for it in tensors)
    for result, values in zip(results, tensors, strict=True):
        same_tensor(result.as_numpy("y"), values)


@check(GRPC)
def an_error_does_not_end_a_stream(_: Way) -> None:
    absent, misshapen, good = stream(
        [("absent", ROWS), ("affine", ROWS[:, :3]), ("affine", ROWS)]
    )
    assert "Model not found: absent" in absent.message()
    assert "expected [N, 4]" in misshapen.message()
    same_tensor(good.as_numpy("y"), 2 * ROWS + 1)


@check(GRPC)
def an_error_in_a_stream_has_its_code(_: Way) -> None:
    request = service_pb2.ModelInferRequest(model_name="absent")
    with grpc.insecure_channel(settings.grpc) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        [result] = stub.ModelStreamInfer(iter([request]), metadata=INFERENCE.items())
    same(result.infer_response.parameters["error_code"].string_param, "MODEL_NOT_FOUND")


@check(GRPC)
def a_stream_needs_the_key(way: Way) -> None:
    [refusal] = stream([], headers=None)
    same(refusal.status(), way.statuses["key"])


run_checks()
