"""Leaves loading, inference and the choice of mode to BaseHandler."""

import torch
from ts.handler_utils.timer import timed
from ts.torch_handler.base_handler import BaseHandler
from ts.utils.util import PredictionException


class AffineHandler(BaseHandler):
    @timed
    def preprocess(self, data):
        rows = [request["body"]["values"] for request in data]
        if any(len(row) != 2 for row in rows):
            raise PredictionException("two values, please", 422)
        return torch.tensor(rows, dtype=torch.float32, device=self.device)

    def postprocess(self, data):
        if self.context.get_request_header(0, "x-as") == "tensor":
            return list(data)
        unit = self.model_yaml_config["handler"]["unit"]
        return [{"values": row, "unit": unit} for row in super().postprocess(data)]

    def get_insights(self, data, _, target):
        return (data * self.model.weight[target]).tolist()

    def describe_handle(self):
        return {"model": type(self.model).__name__, "training": self.model.training}
