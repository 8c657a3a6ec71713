"""A cluster of one node, with a single deployment that takes the HTTP requests itself."""

import signal

import ray
from peer_models import JOB, load_model
from ray import serve
from ray.serve._private import replica
from starlette.requests import Request
from starlette.responses import Response


def keep_replica_on_loopback() -> None:
    """Each replica opens a gRPC port on every interface, and no setting changes that."""
    replica.add_port_to_grpc_server = lambda server, _address: server.add_insecure_port(
        "127.0.0.1:0"
    )


@serve.deployment(
    num_replicas=JOB.workers,
    # With fewer than there are clients, the router spends its time on retries.
    max_ongoing_requests=128,
    ray_actor_options={"num_cpus": 0},
    logging_config={"enable_access_log": False, "log_level": "WARNING"},
    # The benchmark pauses a server while the others are measured.
    health_check_period_s=3600,
    health_check_timeout_s=3600,
)
class Inference:
    def __init__(self) -> None:
        keep_replica_on_loopback()
        self.model = load_model()

    @serve.batch(
        max_batch_size=JOB.batch_size, batch_wait_timeout_s=JOB.delay_ms / 1000
    )
    async def respond(self, bodies: list[bytes]) -> list[bytes]:
        return self.model.respond(bodies)

    async def __call__(self, request: Request) -> Response:
        body = await request.body()
        if JOB.batch_size > 1:
            result = await self.respond(body)
        else:
            result = self.model.respond([body])[0]
        return Response(result, media_type="application/json")


if __name__ == "__main__":
    ray.init(
        address="local",
        include_dashboard=False,
        log_to_driver=False,
        object_store_memory=200_000_000,
    )
    serve.start(
        http_options={"host": "127.0.0.1", "port": JOB.port},
        logging_config={"enable_access_log": False, "log_level": "WARNING"},
    )
    serve.run(Inference.bind())
    signal.pause()
