"""One stage, since on a CPU a second would only add a hop between processes."""

from typing import Any

from mosec import Server, Worker
from peer_models import JOB, Session, load_model


class Inference(Worker):
    def __init__(self, session: Session | None = None) -> None:
        super().__init__()
        self.model = load_model(session)

    def deserialize(self, data: bytes) -> bytes:
        return data

    def serialize(self, data: bytes) -> bytes:
        return data

    def forward(self, data: Any) -> bytes | list[bytes]:
        if JOB.batch_size > 1:
            return self.model.respond(data)
        return self.model.respond([data])[0]


def serve(worker: type[Inference]) -> None:
    server = Server()
    server.append_worker(
        worker,
        num=JOB.workers,
        max_batch_size=JOB.batch_size,
        # To mosec, 0 means its default of 10 ms.
        max_wait_time=max(1, round(JOB.delay_ms)),
    )
    server.run()


if __name__ == "__main__":
    serve(Inference)
