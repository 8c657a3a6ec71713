"""The models as every peer runs them, so that the peers differ only in how they serve.

The benchmark passes the model and the tuning in PEER_JOB.
"""

import io
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnxruntime
import orjson


@dataclass(frozen=True)
class Job:
    kind: str
    folder: str
    port: int
    workers: int
    threads: int
    batch_size: int
    delay_ms: float
    front_ends: int
    precision: str


JOB = Job(**json.loads(os.environ["PEER_JOB"]))


def to_json(response: object) -> bytes:
    return orjson.dumps(response, option=orjson.OPT_SERIALIZE_NUMPY)


Feeds = dict[str, np.ndarray]


class Session(Protocol):
    def run(self, outputs: None, feeds: Feeds, /) -> Sequence[np.ndarray]: ...


def open_session() -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = JOB.threads
    return onnxruntime.InferenceSession(
        Path(JOB.folder, "model.onnx"), options, ["CPUExecutionProvider"]
    )


class Model:
    def __init__(self, session: Session | None = None) -> None:
        self.session = session or open_session()

    def feeds(self, bodies: Sequence[Any]) -> Feeds:
        raise NotImplementedError

    def predict(self, bodies: Sequence[Any]) -> Sequence[object]:
        """Runs the bodies of a batch of requests through the model together."""
        raise NotImplementedError

    def respond(self, bodies: Sequence[Any]) -> list[bytes]:
        return [to_json(response) for response in self.predict(bodies)]


class TensorModel(Model):
    NPY_HEAD = 128

    def __init__(self) -> None:
        session = open_session()
        super().__init__(session)
        self.shape = [-1, *session.get_inputs()[0].shape[1:]]

    def run(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.session.run(None, {"x": rows})[0])

    def predict(self, bodies: Sequence[Any]) -> Sequence[object]:
        outputs = self.run(self.rows(bodies))
        return [{"outputs": {"y": row}} for row in outputs[:, None]]

    def rows(self, bodies: Sequence[Any]) -> np.ndarray:
        if not isinstance(bodies[0], dict) and bodies[0].startswith(b"\x93NUMPY"):
            # The head is known, and numpy.load would spend time on it.
            data = b"".join(it[self.NPY_HEAD :] for it in bodies)
            return np.frombuffer(data, np.float32).reshape(self.shape)
        # Some servers have parsed the JSON already.
        parsed = (it if isinstance(it, dict) else orjson.loads(it) for it in bodies)
        return np.array([it["inputs"]["x"][0] for it in parsed], np.float32)


class ImageModel(Model):
    """torchvision's Resize(256), CenterCrop(224) and Normalize, without the cost of PyTorch."""

    MEAN = np.array([0.485, 0.456, 0.406], np.float32)[:, None, None] * 255
    SCALE = 1 / (np.array([0.229, 0.224, 0.225], np.float32)[:, None, None] * 255)

    def __init__(self, session: Session | None = None) -> None:
        super().__init__(session)
        self.labels = json.loads(Path(JOB.folder, "index_to_name.json").read_bytes())

    def pixels(self, jpeg: bytes) -> np.ndarray:
        # Imported late, so that the tiny model's start and memory are not charged for it.
        from PIL import Image

        image: Image.Image = Image.open(io.BytesIO(jpeg))
        if image.mode != "RGB":
            image = image.convert("RGB")
        width, height = (256 * side // min(image.size) for side in image.size)
        image = image.resize((width, height), Image.Resampling.BILINEAR)
        left, top = round((width - 224) / 2), round((height - 224) / 2)
        crop = np.asarray(image.crop((left, top, left + 224, top + 224)))
        return np.asarray((crop.transpose(2, 0, 1) - self.MEAN) * self.SCALE)

    def feeds(self, bodies: Sequence[Any]) -> Feeds:
        return {"image": np.stack([self.pixels(body) for body in bodies])}

    def predict(self, bodies: Sequence[Any]) -> Sequence[object]:
        logits = self.session.run(None, self.feeds(bodies))[0]
        powers = np.exp(logits - logits.max(1, keepdims=True))
        return [
            {self.labels[index]: float(row[index]) for index in np.argsort(-row)[:5]}
            for row in powers / powers.sum(1, keepdims=True)
        ]


class TextModel(Model):
    """Pads to the batch's longest text, and pools as sentence-transformers does."""

    def __init__(self, session: Session | None = None) -> None:
        from tokenizers import Padding, Tokenizer, Truncation

        super().__init__(session)
        tokenizer = Tokenizer.from_file(str(Path(JOB.folder, "tokenizer.json")))
        tokenizer.truncation = Truncation(max_length=256)
        tokenizer.padding = Padding()
        self.tokenizer = tokenizer.compile()

    def feeds(self, bodies: Sequence[Any]) -> Feeds:
        texts = [it if isinstance(it, str) else it.decode() for it in bodies]
        encodings = self.tokenizer.encode_batch(texts)
        ids = np.array([it.ids for it in encodings], np.int64)
        mask = np.array([it.attention_mask for it in encodings], np.int64)
        types = np.zeros_like(ids)
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}

    def predict(self, bodies: Sequence[Any]) -> Sequence[object]:
        feeds = self.feeds(bodies)
        mask = feeds["attention_mask"]
        states = self.session.run(None, feeds)[0]
        sums = (mask[:, None, :].astype(np.float32) @ states)[:, 0]
        return list(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def load_model(session: Session | None = None) -> Model:
    if JOB.kind == "tensor":
        return TensorModel()
    return ImageModel(session) if JOB.kind == "image" else TextModel(session)
