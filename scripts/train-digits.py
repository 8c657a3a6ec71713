"""Trains the digit classifiers of the shipped model and workflow, and writes their samples.

Needs scikit-learn, onnx and Pillow. The data is scikit-learn's copy of "Optical Recognition of
Handwritten Digits" (E. Alpaydin and C. Kaynak, 1998, UCI Machine Learning Repository, CC BY 4.0).
"""

from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

ROOT = Path(__file__).resolve().parent.parent
MODEL = ROOT / "model-store" / "digits"
WORKFLOW = ROOT / "workflow-store" / "read_number"
HIDDEN_LAYERS = {
    MODEL / "model.onnx": (128,),
    WORKFLOW / "wide.onnx": (96,),
    WORKFLOW / "deep.onnx": (64, 48),
}
SEED = 0
SIDE = 8
FULL_INK = 16


def as_pictures(ink: NDArray[np.float64]) -> NDArray[np.uint8]:
    """Dark ink on white paper, as a person would draw or scan it."""
    return np.round(255 * (1 - ink / FULL_INK)).astype(np.uint8)


def as_inputs(pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
    """What image_classifier feeds the model, given the mean and std in model-config.yaml."""
    return ((pictures[:, np.newaxis] / 255 - 0.5) / 0.5).astype(np.float32)


def to_onnx(network: MLPClassifier) -> onnx.ModelProto:
    nodes = [helper.make_node("Flatten", ["image"], ["layer0"])]
    constants = []
    last = len(network.coefs_) - 1
    for i, (weights, bias) in enumerate(
        zip(network.coefs_, network.intercepts_, strict=True)
    ):
        constants.append(
            numpy_helper.from_array(weights.astype(np.float32), f"weights{i}")
        )
        constants.append(numpy_helper.from_array(bias.astype(np.float32), f"bias{i}"))
        sums = "logits" if i == last else f"sums{i}"
        nodes.append(
            helper.make_node("Gemm", [f"layer{i}", f"weights{i}", f"bias{i}"], [sums])
        )
        if i < last:
            nodes.append(helper.make_node("Relu", [sums], [f"layer{i + 1}"]))
    graph = helper.make_graph(
        nodes,
        "digits",
        [
            helper.make_tensor_value_info(
                "image", TensorProto.FLOAT, ["N", 1, SIDE, SIDE]
            )
        ],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["N", 10])],
        constants,
    )
    model = helper.make_model(
        graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]
    )
    onnx.checker.check_model(model, full_check=True)
    return model


def save_enlarged(picture: NDArray[np.uint8], factor: int, path: Path) -> None:
    Image.fromarray(picture.repeat(factor, axis=0).repeat(factor, axis=1)).save(path)


def main() -> None:
    digits = load_digits()
    train, held_out, train_labels, held_out_labels = train_test_split(
        as_pictures(digits.images),
        digits.target,
        test_size=0.25,
        stratify=digits.target,
        random_state=SEED,
    )
    print(f"Training on {len(train)} images.")
    for path, layers in HIDDEN_LAYERS.items():
        network = MLPClassifier(layers, alpha=0.05, max_iter=1000, random_state=SEED)
        network.fit(as_inputs(train).reshape(len(train), -1), train_labels)
        model = to_onnx(network)
        (logits,) = ReferenceEvaluator(model).run(None, {"image": as_inputs(held_out)})
        right = int((logits.argmax(axis=1) == held_out_labels).sum())
        print(
            f"{path.relative_to(ROOT)}: {right} of {len(held_out)} held out are right."
        )
        onnx.save(model, path)

    first_of = [held_out[held_out_labels == digit][0] for digit in range(10)]
    save_enlarged(first_of[3], 16, MODEL / "sample.png")
    number = [np.pad(first_of[digit], 1, constant_values=255) for digit in (4, 0, 9, 6)]
    save_enlarged(np.hstack(number), 8, WORKFLOW / "sample.png")


if __name__ == "__main__":
    main()
