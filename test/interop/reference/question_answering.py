"""Writes the results of transformers 4's pipeline, which version 5 no longer has.

It needs the packages of optimum.txt. It also leaves small models with random weights and real
tokenizers in FOLDER/NAME, and Optimum's export of some in FOLDER/NAME-export.
"""

import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from optimum.exporters.onnx import main_export
from text_task_inputs import NAMES, REPORT, write_cases

SQUAD = "distilbert/distilbert-base-cased-distilled-squad"
ROBERTA, XLM_R = "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"
TAGS = ["O", "B-PER", "I-PER", "I-WORK-OF-ART", "NOUN"]
# The repository of the tokenizer and its options, the head, and the labels.
SMALL: dict[str, tuple[str, dict[str, bool], str, list[str]]] = {
    "roberta-ner": (ROBERTA, {"add_prefix_space": True}, "TokenClassification", TAGS),
    "xlmr-ner": (XLM_R, {}, "TokenClassification", TAGS),
    "roberta-qa": (ROBERTA, {}, "QuestionAnswering", ["start", "end"]),
    "xlmr-qa": (XLM_R, {}, "QuestionAnswering", ["start", "end"]),
    "bert-nli": (SQUAD, {}, "SequenceClassification", ["ENTAILMENT", "not_entailment"]),
}
EXPORTS = {
    "roberta-ner": "token-classification",
    "roberta-qa": "question-answering",
    "bert-nli": "text-classification",
}

SHORT = {"question": "Who met Taro?", "context": NAMES[1]}
QUESTIONS: list[tuple[dict[str, Any], dict[str, Any]]] = [
    (SHORT, {}),
    (SHORT, {"top_k": 4, "align_to_words": False, "max_answer_len": 3}),
    ({"question": "Which café?", "context": NAMES[2]}, {"top_k": 3}),
    ({"question": ["Where do I live?", "What is my name?"], "context": NAMES[0]}, {}),
    (
        {"question": "How deep is the sea?", "context": NAMES[0]},
        {"handle_impossible_answer": True, "top_k": 30},
    ),
    ({"question": "What is the toll for a lorry?", "context": REPORT}, {"top_k": 3}),
    (
        {"question": "When did the bridge open?", "context": REPORT[1200:2000]},
        {"max_seq_len": 64, "doc_stride": 20, "max_question_len": 16, "top_k": 5},
    ),
]


def save_small_model(folder: Path, name: str) -> None:
    repository, options, head, labels = SMALL[name]
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository, **options)
    family = {ROBERTA: "roberta", XLM_R: "xlm-roberta", SQUAD: "bert"}[repository]
    if family == "bert":
        tokenizer = transformers.BertTokenizerFast.from_pretrained(repository)
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=len(tokenizer),
        hidden_size=16,
        intermediate_size=32,
        num_attention_heads=2,
        num_hidden_layers=1,
        max_position_embeddings=514,
        type_vocab_size=2 if family == "bert" else 1,
        # Wide, so that no two scores are so close that rounding would swap them.
        initializer_range=0.4,
        id2label=dict(enumerate(labels)),
        label2id={label: index for index, label in enumerate(labels)},
    )
    torch.manual_seed(0)
    model = getattr(transformers, f"AutoModelFor{head}").from_config(config)
    model.save_pretrained(folder / name)
    tokenizer.save_pretrained(folder / name)


def answers(model: str) -> list[dict[str, Any]]:
    answer = transformers.pipeline("question-answering", model=model, device="cpu")
    return [
        {"inputs": inputs, "parameters": given, "result": answer(**inputs, **given)}
        for inputs, given in QUESTIONS
    ]


def main(folder: Path) -> None:
    for name in SMALL:
        save_small_model(folder, name)
    for name, task in EXPORTS.items():
        export = folder / f"{name}-export"
        main_export(str(folder / name), export, task=task, do_validation=False)
    cases = {name: answers(str(folder / name)) for name in ["roberta-qa", "xlmr-qa"]}
    write_cases(folder / "answers.json", {SQUAD: answers(SQUAD), **cases})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
