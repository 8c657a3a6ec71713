"""Runs the ONNX session that BaseHandler loads."""

import json

import numpy
from ts.torch_handler.base_handler import BaseHandler


class OnnxHandler(BaseHandler):
    def preprocess(self, data):
        rows = [json.loads(request["body"]) for request in data]
        return numpy.array(rows, dtype=numpy.float32)

    def inference(self, data):
        return self.model.run(None, {"x": data})[0]
