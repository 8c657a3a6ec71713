"""boto3's `sagemaker-runtime`, through `support/sagemaker-platform.js`."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import boto3
import numpy as np
from checks import check, raises, run_checks, same, settings
from tensors import ROWS

client = boto3.client(
    "sagemaker-runtime",
    endpoint_url=settings.url,
    region_name="us-east-1",
    aws_access_key_id="dummy",
    aws_secret_access_key="dummy",
)
CSV, JSON, LINES = "text/csv", "application/json", "application/jsonlines"


def invoke(body: str | bytes, kind: str, **more: str) -> tuple[str, str]:
    endpoint = "multi" if "TargetModel" in more else "single"
    answer = client.invoke_endpoint(
        EndpointName=endpoint, Body=body, ContentType=kind, **more
    )
    return answer["ContentType"].split(";")[0], answer["Body"].read().decode()


@check()
def json_and_npy() -> None:
    file = io.BytesIO()
    np.save(file, ROWS)
    as_json = json.dumps({"inputs": ROWS.tolist()})
    for body, kind in [(as_json, JSON), (file.getvalue(), "application/x-npy")]:
        answer_kind, text = invoke(body, kind, Accept=JSON)
        same(answer_kind, JSON)
        same(json.loads(text), {"outputs": {"y": (2 * ROWS + 1).tolist()}})


@check()
def one_record_of_csv() -> None:
    same(invoke("1,2,3,4", CSV), (CSV, "3,5,7,9\n"))


@check()
def many_records_of_csv_keep_their_order() -> None:
    rows, file = np.arange(4000).reshape(-1, 4), io.StringIO()
    np.savetxt(file, rows, delimiter=",")
    _, text = invoke(file.getvalue(), CSV)
    same(np.loadtxt(io.StringIO(text), delimiter=",").tolist(), (2 * rows + 1).tolist())


@check()
def json_lines() -> None:
    body = "\n".join(json.dumps(row) for row in ROWS.tolist())
    kind, text = invoke(body, LINES)
    same(kind, LINES)
    wanted = [{"predictions": [row]} for row in (2 * ROWS + 1).tolist()]
    same([json.loads(line) for line in text.splitlines()], wanted)
    same(invoke(body, LINES, Accept=CSV), (CSV, "3,9,7,5\n17,11,13,15\n"))


@check()
def a_bad_record_is_named() -> None:
    with raises(client.exceptions.ModelError, "Record 2") as caught:
        invoke("1,2,3,4\n1,2,3", CSV)
    same(caught.error.response["OriginalStatusCode"], 400)


@check()
def target_models_load_on_their_first_call() -> None:
    def answer_of(target: str) -> str:
        return invoke("1,2,3,4", CSV, TargetModel=f"{target}.tar.gz")[1]

    same([answer_of("three"), answer_of("three")], ["4,7,10,13\n"] * 2)
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(answer_of, ["team/five", "three"]))
    same(answers, ["6,11,16,21\n", "4,7,10,13\n"])
    for _ in range(2):
        with raises(client.exceptions.ModelError, "model.onnx"):
            answer_of("broken")


@check()
def a_python_handler_gets_and_sets_custom_attributes() -> None:
    answer = client.invoke_endpoint(
        EndpointName="multi",
        TargetModel="python.tar.gz",
        Body=b"\x00\x01\xff",
        ContentType="application/octet-stream",
        CustomAttributes="trace=abc",
    )
    same(answer["Body"].read(), b"\xff\x01\x00")
    same(answer["CustomAttributes"], "TRACE=ABC")


run_checks()
