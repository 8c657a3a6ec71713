"""A model for Triton's Python backend, the only backend in NVIDIA's wheels."""

from typing import Any

import numpy as np
import triton_python_backend_utils as backend
from peer_models import JOB, TensorModel, load_model


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        self.model = load_model()

    def execute(self, requests: list[Any]) -> list[Any]:
        inputs = [
            backend.get_input_tensor_by_name(it, "x").as_numpy() for it in requests
        ]
        return [
            backend.InferenceResponse([backend.Tensor("y", row)])
            for row in self.outputs(np.concatenate(inputs))[:, None]
        ]

    def outputs(self, rows: np.ndarray) -> np.ndarray:
        if isinstance(self.model, TensorModel):
            return self.model.run(rows)
        if JOB.kind == "text":
            return np.stack(self.model.predict(rows[:, 0]))
        return np.array(self.model.respond(rows[:, 0]), object)[:, None]
