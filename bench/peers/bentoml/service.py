"""Raw bodies go to a mounted route, and tensors that are to be batched to a batchable API."""

import bentoml
import numpy as np
from peer_models import JOB, TensorModel, load_model
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route


async def answer(request: Request) -> Response:
    model = bentoml.get_current_service().model
    body = model.answer([await request.body()])[0]
    return Response(body, media_type="application/json")


@bentoml.service(
    workers=JOB.workers,
    traffic={"timeout": 120},
    logging={"access": {"enabled": False}},
    metrics={"enabled": False},
)
@bentoml.asgi_app(
    Starlette(routes=[Route("/answer", answer, methods=["POST"])]), path="/raw"
)
class Inference:
    def __init__(self) -> None:
        self.model = load_model()

    # The latency is a limit past which requests are refused. BentoML finds the delay itself.
    @bentoml.api(
        batchable=True, max_batch_size=max(2, JOB.batch_size), max_latency_ms=60_000
    )
    async def batched(self, rows: list[list[float]]) -> list[list[float]]:
        assert isinstance(self.model, TensorModel)
        return self.model.run(np.array(rows, np.float32)).tolist()
