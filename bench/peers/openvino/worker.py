"""OpenVINO's runtime behind mosec, with the other peers' pre- and postprocessing."""

import os
from collections.abc import Sequence

import numpy as np
import openvino
from peer_models import JOB, Feeds
from server import Inference, serve


class OpenVinoSession:
    def __init__(self) -> None:
        core = openvino.Core()
        model = core.read_model(os.environ["PEER_MODEL"])
        if JOB.kind == "image" and JOB.batch_size == 1:
            # A fixed shape is faster.
            model.reshape([1, 3, 224, 224])
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": JOB.threads,
            # Each worker would pin itself to the same first cores.
            "ENABLE_CPU_PINNING": JOB.workers == 1,
        }
        # Left alone, it computes in bf16 wherever the processor can.
        if JOB.precision != "int8":
            hint = "f32" if JOB.precision == "float32" else "bf16"
            settings["INFERENCE_PRECISION_HINT"] = hint
        self.request = core.compile_model(model, "CPU", settings).create_infer_request()

    def run(self, outputs: None, feeds: Feeds, /) -> Sequence[np.ndarray]:
        results = self.request.infer(feeds, share_inputs=True, share_outputs=True)
        return results.to_tuple()


class OpenVinoInference(Inference):
    def __init__(self) -> None:
        super().__init__(OpenVinoSession())


if __name__ == "__main__":
    serve(OpenVinoInference)
