"""A mounted route takes raw bodies, past the validation of BentoML's own APIs."""

import bentoml
from peer_models import JOB, load_model
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route


async def respond(request: Request) -> Response:
    model = bentoml.get_current_service().model
    body = model.respond([await request.body()])[0]
    return Response(body, media_type="application/json")


@bentoml.service(
    workers=JOB.workers,
    traffic={"timeout": 120},
    logging={"access": {"enabled": False}},
    metrics={"enabled": False},
)
@bentoml.asgi_app(
    Starlette(routes=[Route("/predict", respond, methods=["POST"])]), path="/raw"
)
class Inference:
    def __init__(self) -> None:
        self.model = load_model()
