"""Answers FOLDER/request.json in FOLDER/expected.json, with transformers' greedy output."""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

Case = dict[str, Any]


def prompt_ids(tokenizer: PreTrainedTokenizerBase, case: Case) -> list[int]:
    if "prompt" in case:
        return tokenizer.encode(case["prompt"])
    text = tokenizer.apply_chat_template(
        case["messages"], add_generation_prompt=True, tokenize=False
    )
    return tokenizer.encode(text, add_special_tokens=False)


def greedy(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    case: Case,
    max_new_tokens: int,
) -> Case:
    """The case with its result. `ids` are the new tokens, with the EOS if one came."""
    prompt = torch.tensor([prompt_ids(tokenizer, case)])
    output = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=max_new_tokens,
        do_sample=False,
        num_beams=1,
        output_logits=True,
        return_dict_in_generate=True,
        **case.get("parameters", {}),
    )
    ids = output.sequences[0, -len(output.logits) :].tolist()
    best, second = torch.cat(output.logits).topk(2).values.T
    return case | {
        "promptIds": prompt[0].tolist(),
        "ids": ids,
        "text": tokenizer.decode(
            ids, skip_special_tokens=True, clean_up_tokenization_spaces=False
        ),
        # Near zero, rounding alone may make another runtime choose another token.
        "margin": round((best - second).min().item(), 6),
    }


def main(folder: Path) -> None:
    request = json.loads((folder / "request.json").read_text("utf-8"))
    name = request["repository"]
    has_encoder = AutoConfig.from_pretrained(name).is_encoder_decoder
    loader = AutoModelForSeq2SeqLM if has_encoder else AutoModelForCausalLM
    # The exports are float32, while the default is the checkpoint's own type.
    model = loader.from_pretrained(name, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(name)
    expected = [
        greedy(model, tokenizer, case, request["maxNewTokens"])
        for case in request["cases"]
    ]
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
