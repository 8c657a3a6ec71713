"""The workers decode and encode, so that the API servers only pass bytes."""

from typing import Any

import litserve
from fastapi import Request, Response
from litserve.server import BaseRequestHandler
from peer_models import JOB, load_model


async def read_body(_handler: object, request: Request, _type: object) -> bytes:
    return await request.body()


# LitServe takes only JSON and forms. Base64 or a form would cost it time that no other peer pays.
BaseRequestHandler._prepare_request = read_body


class Inference(litserve.LitAPI):
    def setup(self, device: str) -> None:
        self.model = load_model()

    def decode_request(self, request: Request) -> Any:
        return request

    def batch(self, inputs: list[bytes]) -> list[bytes]:
        return inputs

    def predict(self, x: Any) -> bytes | list[bytes]:
        if JOB.batch_size > 1:
            return self.model.respond(x)
        return self.model.respond([x])[0]

    def encode_response(self, output: bytes) -> Response:
        return Response(output, media_type="application/json")


if __name__ == "__main__":
    api = Inference(max_batch_size=JOB.batch_size, batch_timeout=JOB.delay_ms / 1000)
    server = litserve.LitServer(
        api,
        accelerator="cpu",
        workers_per_device=JOB.workers,
        timeout=False,
        fast_queue=True,
    )
    server.run(
        host="127.0.0.1",
        port=JOB.port,
        num_api_servers=JOB.front_ends,
        log_level="warning",
        generate_client_file=False,
        access_log=False,
    )
