"""Trains the digit classifier in model-store/digits and writes its sample image.

Needs scikit-learn, onnx and Pillow. The data is scikit-learn's copy of "Optical Recognition of
Handwritten Digits" (E. Alpaydin and C. Kaynak, 1998, UCI Machine Learning Repository, CC BY 4.0).
"""

# The import sorter would take onnx for the project's own src/onnx.
# isort: skip_file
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

FOLDER = Path(__file__).resolve().parent.parent / "model-store" / "digits"
SEED = 0
SIDE = 8
FULL_INK = 16
SAMPLE_DIGIT = 3
SAMPLE_SIDE = 128


def as_pictures(ink: NDArray[np.float64]) -> NDArray[np.uint8]:
    """Dark ink on white paper, as a person would draw or scan it."""
    return np.round(255 * (1 - ink / FULL_INK)).astype(np.uint8)


def as_inputs(pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
    """What image_classifier feeds the model, given the mean and std in model-config.yaml."""
    return ((pictures[:, np.newaxis] / 255 - 0.5) / 0.5).astype(np.float32)


def to_onnx(network: MLPClassifier) -> onnx.ModelProto:
    names = ["hidden_weights", "output_weights", "hidden_bias", "output_bias"]
    arrays = [*network.coefs_, *network.intercepts_]
    graph = helper.make_graph(
        [
            helper.make_node("Flatten", ["image"], ["pixels"]),
            helper.make_node(
                "Gemm", ["pixels", "hidden_weights", "hidden_bias"], ["sums"]
            ),
            helper.make_node("Relu", ["sums"], ["hidden"]),
            helper.make_node(
                "Gemm", ["hidden", "output_weights", "output_bias"], ["logits"]
            ),
        ],
        "digits",
        [
            helper.make_tensor_value_info(
                "image", TensorProto.FLOAT, ["N", 1, SIDE, SIDE]
            )
        ],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["N", 10])],
        [
            numpy_helper.from_array(array.astype(np.float32), name)
            for name, array in zip(names, arrays, strict=True)
        ],
    )
    model = helper.make_model(
        graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]
    )
    onnx.checker.check_model(model, full_check=True)
    return model


def main() -> None:
    digits = load_digits()
    train, held_out, train_labels, held_out_labels = train_test_split(
        as_pictures(digits.images),
        digits.target,
        test_size=0.25,
        stratify=digits.target,
        random_state=SEED,
    )
    network = MLPClassifier((128,), alpha=0.05, max_iter=1000, random_state=SEED)
    network.fit(as_inputs(train).reshape(len(train), -1), train_labels)

    model = to_onnx(network)
    (logits,) = ReferenceEvaluator(model).run(None, {"image": as_inputs(held_out)})
    right = int((logits.argmax(axis=1) == held_out_labels).sum())
    print(f"Trained on {len(train)} images.")
    print(f"Held out: {right} of {len(held_out)} right ({right / len(held_out):.1%}).")

    onnx.save(model, FOLDER / "model.onnx")
    sample = Image.fromarray(held_out[held_out_labels == SAMPLE_DIGIT][0])
    sample.resize((SAMPLE_SIDE, SAMPLE_SIDE), Image.Resampling.NEAREST).save(
        FOLDER / "sample.png"
    )


if __name__ == "__main__":
    main()
