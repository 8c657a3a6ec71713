"""Writes FOLDER/expected.json: transformers' result for each case of FOLDER/cases.json.

It also holds a part of the 128-bin spectrogram of the first sound.
"""

import json
import sys
import wave
from pathlib import Path

import numpy as np
from transformers import WhisperFeatureExtractor, pipeline


def samples_of(path: Path) -> np.ndarray:
    with wave.open(str(path)) as sound:
        data = sound.readframes(sound.getnframes())
    return np.frombuffer(data, np.int16).astype(np.float32) / 32768


def main(folder: Path) -> None:
    cases = json.loads((folder / "cases.json").read_text())
    transcribe = pipeline(
        "automatic-speech-recognition", "openai/whisper-tiny", device="cpu"
    )
    results = []
    for case in cases:
        options = case["parameters"].get("generate_kwargs", {})
        if "prompt" in options:
            options["prompt_ids"] = transcribe.tokenizer.get_prompt_ids(
                options.pop("prompt"), return_tensors="pt"
            )
        samples = samples_of(folder / case["file"])
        results.append(transcribe(samples, **case["parameters"]))
    extractor = WhisperFeatureExtractor(feature_size=128)
    features = extractor(samples_of(folder / cases[0]["file"]), sampling_rate=16000)
    expected = {
        "results": results,
        "features": features.input_features.flatten()[::7].tolist(),
    }
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
