"""Exports scikit-learn models to FOLDER with skl2onnx, and prints their own answers."""

import json
import sys
from pathlib import Path

import numpy as np
from skl2onnx import to_onnx
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def main(folder: Path) -> None:
    iris = load_iris()
    rows, names = iris.data.astype(np.float32), iris.target_names[iris.target]
    forest = RandomForestClassifier(10, random_state=0).fit(rows, iris.target)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(rows, names)
    regressor = LinearRegression().fit(rows, iris.target)
    for name, model, options in [
        ("forest", forest, None),
        ("pipeline", pipeline, None),
        ("regressor", regressor, None),
        ("plain", pipeline, {"zipmap": False}),
    ]:
        exported = to_onnx(model, rows[:1], options=options)
        (folder / f"{name}.onnx").write_bytes(exported.SerializeToString())
    expected = {
        "rows": rows,
        "classes": forest.predict(rows),
        "names": pipeline.predict(rows),
        "probabilities": pipeline.predict_proba(rows),
        "values": regressor.predict(rows),
    }
    print(json.dumps({name: array.tolist() for name, array in expected.items()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
