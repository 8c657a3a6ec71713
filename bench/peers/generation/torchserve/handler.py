"""transformers' generate() on each batch, padded at the left."""

import os
from functools import cache
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


@cache
def load() -> tuple[Any, Any]:
    folder = os.environ["MODEL_FOLDER"]
    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left")
    return tokenizer, AutoModelForCausalLM.from_pretrained(folder, dtype="float32")


@torch.inference_mode()
def handle(data: list[dict[str, Any]] | None, context: object) -> list[object] | None:
    tokenizer, model = load()
    if data is None:
        return None
    bodies = [request["body"] for request in data]
    prompts = [body["prompt"] for body in bodies]
    inputs = tokenizer(prompts, padding=True, return_tensors="pt")
    count = max(body["max_tokens"] for body in bodies)
    ids = model.generate(**inputs, min_new_tokens=count, max_new_tokens=count)
    replies = ids[:, inputs["input_ids"].shape[1] :]
    texts = tokenizer.batch_decode(replies, skip_special_tokens=True)
    usage = {"completion_tokens": replies.shape[1]}
    return [{"choices": [{"text": text}], "usage": usage} for text in texts]
