"""KServe's own clients: REST in both protocols, and gRPC."""

import grpc
import httpx
import numpy as np
from checks import Way, check, raises, run_checks, same, settings
from kserve import (
    InferenceGRPCClient,
    InferenceRESTClient,
    InferInput,
    InferRequest,
    InferResponse,
    RESTConfig,
)
from kserve.protocol.infer_type import RequestedOutput
from kserve.utils.numpy_codec import from_np_dtype
from tensors import ROWS, SAMPLES, same_tensor

KEY = {"authorization": f"Bearer {settings.keys['inference']}"}


def rest(protocol: str) -> InferenceRESTClient:
    return InferenceRESTClient(RESTConfig(protocol=protocol))


async def infer_over_rest(request: InferRequest) -> InferResponse:
    async with rest("v2") as client:
        return await client.infer(settings.http, request, request.model_name, {**KEY})


async def infer_over_grpc(request: InferRequest) -> InferResponse:
    async with InferenceGRPCClient(settings.grpc) as client:
        return await client.infer(request, headers=list(KEY.items()))


REST = Way(name="REST v2", infer=infer_over_rest, error=httpx.HTTPError)
GRPC = Way(name="gRPC", infer=infer_over_grpc, error=grpc.RpcError)


def request_for(
    model: str, values: np.ndarray, is_binary: bool = False, **options: object
) -> InferRequest:
    tensor = InferInput("x", list(values.shape), from_np_dtype(values.dtype))
    tensor.set_data_from_numpy(values, binary_data=is_binary)
    return InferRequest(model, [tensor], request_id="mine", **options)


@check()
async def v1_health() -> None:
    async with rest("v1") as client:
        same(await client.is_model_ready(settings.http, "affine", KEY), True)
        # It asks for "/", where the answer is TorchServe's.
        with raises(httpx.HTTPStatusError, "405"):
            await client.is_server_live(settings.http)


@check()
async def v1_predict() -> None:
    body = {"instances": ROWS.tolist()}
    async with rest("v1") as client:
        for model, wanted in [("affine", 2 * ROWS + 1), ("twice", 4 * ROWS + 3)]:
            answer = await client.infer(settings.http, body, model, KEY)
            same(answer, {"predictions": wanted.tolist()})
        with raises(httpx.HTTPStatusError, "^Model not found: absent.*404"):
            await client.infer(settings.http, body, "absent", KEY)


@check()
async def v2_health() -> None:
    async with rest("v2") as client:
        same(await client.is_server_live(settings.http), True)
        same(await client.is_server_ready(settings.http), True)
        same(await client.is_model_ready(settings.http, "affine", KEY), True)
        same(await client.is_model_ready(settings.http, "absent", KEY), False)


@check()
async def grpc_health() -> None:
    async with InferenceGRPCClient(settings.grpc) as client:
        same(await client.is_server_live(), True)
        same(await client.is_server_ready(), True)
        same(await client.is_model_ready("affine", headers=list(KEY.items())), True)


@check(REST, GRPC)
async def every_datatype_as_values_and_as_bytes(way: Way) -> None:
    for datatype, values in SAMPLES.items():
        # The client has FP16 only as bytes.
        for is_binary in [True] if datatype == "FP16" else [False, True]:
            outputs = [RequestedOutput("y", {"binary_data": is_binary})]
            request = request_for(datatype, values, is_binary, request_outputs=outputs)
            response = await way.infer(request)
            same([response.id, response.model_name], ["mine", datatype])
            same_tensor(response.get_output_by_name("y").as_numpy(), values)


@check(REST, GRPC)
async def a_workflow_and_a_python_handler(way: Way) -> None:
    for model, wanted in [
        ("twice", 4 * ROWS + 3),
        ("sums", ROWS.sum(axis=1, dtype=np.float64)),
    ]:
        [output] = (await way.infer(request_for(model, ROWS))).outputs
        same_tensor(output.as_numpy(), wanted)


@check(REST, GRPC)
async def errors(way: Way) -> None:
    with raises(way.error, "Model not found: absent"):
        await way.infer(request_for("absent", ROWS))
    with raises(way.error, r"expected \[N, 4\]"):
        await way.infer(request_for("affine", ROWS[:, :3]))


run_checks()
