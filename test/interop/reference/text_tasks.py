"""Writes the entities and zero-shot labels of transformers' pipelines.

FOLDER has the small models that question_answering.py leaves.
"""

import sys
from pathlib import Path
from typing import Any

from text_task_inputs import NAMES, REPORT, write_cases
from texts import TEXTS
from transformers import pipeline

Requests = list[tuple[Any, dict[str, Any]]]

NER, MNLI = "dslim/bert-base-NER", "facebook/bart-large-mnli"
STRATEGIES = ["none", "simple", "first", "average", "max"]
ENTITIES: Requests = [
    (NAMES[0], {}),
    *[(NAMES, {"aggregation_strategy": it}) for it in STRATEGIES],
    (NAMES[1], {"ignore_labels": ["PER"]}),
    (REPORT, {"stride": 100}),
]
# These are quick with a small model.
MORE_ENTITIES: Requests = [
    (TEXTS[:20], {"aggregation_strategy": it, "ignore_labels": []}) for it in STRATEGIES
]
# Not for RoBERTa, where the pipeline counts the space before a window as a part of its first token.
AT_WINDOW_EDGE: Requests = [(REPORT, {"stride": 0, "aggregation_strategy": "max"})]

TRIP = "One day I will see the world 🌍"
LABELS: Requests = [
    (TRIP, {"candidate_labels": ["travel", "cooking", "dancing"]}),
    (
        [TRIP, "Whisk the eggs."],
        {
            "candidate_labels": "travel, cooking",
            "hypothesis_template": "It is about {}.",
            "multi_label": True,
        },
    ),
]
MORE_LABELS: Requests = [
    (TRIP, {"candidate_labels": "travel"}),
    (TRIP, {"candidate_labels": ["a, b", " c"], "hypothesis_template": "{{{0}}} {0}"}),
    (REPORT, {"candidate_labels": ["roads", "the law of the sea"], "truncate": True}),
]


def results(task: str, model: str, requests: Requests) -> list[dict[str, Any]]:
    run = pipeline(task, model=model, device="cpu")
    # The server groups tokens unless it is told not to, and the pipeline always truncates.
    defaults = {"aggregation_strategy": "simple"} if task == "ner" else {}
    cases = []
    for inputs, parameters in requests:
        options = {key: it for key, it in parameters.items() if key != "truncate"}
        result = run(inputs, **{**defaults, **options})
        cases.append({"inputs": inputs, "parameters": parameters, "result": result})
    return cases


def main(folder: Path) -> None:
    zero_shot = "zero-shot-classification"
    cases = {NER: results("ner", NER, ENTITIES), MNLI: results(zero_shot, MNLI, LABELS)}
    for name, own in {"roberta-ner": [], "xlmr-ner": AT_WINDOW_EDGE}.items():
        cases[name] = results("ner", str(folder / name), ENTITIES + MORE_ENTITIES + own)
    nli = str(folder / "bert-nli")
    cases["bert-nli"] = results(zero_shot, nli, LABELS + MORE_LABELS)
    write_cases(folder / "expected.json", cases)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
