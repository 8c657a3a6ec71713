"""Downloads six tokenizers, and writes transformers' ids for a seeded set of awkward texts."""

import json
import random
import shutil
import sys
from pathlib import Path

# Tokenizers need no PyTorch, which takes most of transformers' time to load.
sys.modules["torch"] = None

from huggingface_hub import snapshot_download  # noqa: E402
from transformers import AutoTokenizer, PreTrainedTokenizerBase, TokenizersBackend  # noqa: E402

REPOS = {
    "bert": "google-bert/bert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
    "xlm-r": "FacebookAI/xlm-roberta-base",
    "gpt2": "openai-community/gpt2",
    "t5": "google-t5/t5-small",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
FILES = [
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
]

# Each is one of the above, with keys added to its tokenizer_config.json.
CHANGED = {
    "bert-cased": ("bert", {"do_lower_case": False, "tokenize_chinese_chars": False}),
    "bert-accents": ("bert", {"strip_accents": False, "truncation_side": "left"}),
    "bert-split": ("bert", {"split_special_tokens": True}),
    "bert-added": (
        "bert",
        {
            "added_tokens_decoder": {
                "30522": {"content": "Zorb", "normalized": True, "special": False},
                "30523": {"content": "ab", "single_word": True, "special": False},
            },
            "additional_special_tokens": ["<mask>"],
        },
    ),
    "roberta-space": ("roberta", {"add_prefix_space": True}),
    "gpt2-space": ("gpt2", {"add_prefix_space": True, "add_bos_token": True}),
}

PIECES = [
    *"red Zorb cab ab The quick don't I'LL naïve café ΟΔΟΣ İstanbul straße".split(),
    *"привет 学习 𠮷野家".split(),
    *"こんにちは ｶﾞｷﾞ 한국어 مرحبا नमस्ते ไทย ½ ² Ⅻ ﬁ ① 12345 3.14 a-b c++ ... ™ 😀".split(),
    *"[MASK] [SEP] <mask> <s> </s> <unk> <pad> <|endoftext|> <|im_end|>".split(),
    *"<extra_id_0> ▁ Ġ ##s".split(),
    *[
        "Vie\u0323\u0302t",
        "e\u0301",
        "\u1112\u1161\u11ab",
        "👩\u200d👩\u200d👧",
        "x" * 120,
    ],
    *"\0\x01\x1c\x7f\x85\xa0\xad\u200b\u200e\u2028\u3000\ue000\ufdd0\ufeff\ufffd",
]
GAPS = [" ", " ", " ", "", "", "  ", "\n", "\t", "\r\n", "\n\n "]
KNOWN = [
    "Vie\u0323\u0302t",
    "a\x85b",
    "add ½ cup",
    "a \ufeffb",
    "",
    " ",
    " a ",
    "a" + " " * 9000 + "b",
]


def draw(rng: random.Random, pieces: int) -> str:
    return "".join(
        rng.choice(GAPS) + rng.choice(PIECES) for _ in range(pieces)
    ) + rng.choice(GAPS)


def record(tokenizer: PreTrainedTokenizerBase, count: int) -> list[dict[str, object]]:
    rng = random.Random(16)
    texts = KNOWN + [draw(rng, rng.randint(1, 8)) for _ in range(count)]
    cases: list[dict[str, object]] = [
        {"text": it, "ids": tokenizer(it).input_ids} for it in texts
    ]
    for index in range(count // 4):
        size = 400 if index % 10 == 0 else 8
        text = draw(rng, rng.randint(1, size))
        pair = draw(rng, rng.randint(1, size)) if index % 3 else None
        limit = rng.randint(12, 40)
        cut = tokenizer(
            text, pair, truncation=True, max_length=limit, return_token_type_ids=True
        )
        given = {"text": text, "maxLength": limit} | (
            {} if pair is None else {"pair": pair}
        )
        cases.append(given | {"ids": cut.input_ids, "typeIds": cut.token_type_ids})
    return cases


folder = Path(sys.argv[1])
for name, repo in REPOS.items():
    snapshot_download(repo, allow_patterns=FILES, local_dir=folder / name)
for name, (base, keys) in CHANGED.items():
    path = shutil.copytree(folder / base, folder / name) / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))
expected = {}
for name in [*REPOS, *CHANGED]:
    # For SmolLM2, AutoTokenizer builds GPT-2's rules, which lose its splitting of digits.
    loader = TokenizersBackend if name == "smollm2" else AutoTokenizer
    expected[name] = record(
        loader.from_pretrained(folder / name), 800 if name in REPOS else 200
    )
(folder / "expected.json").write_text(json.dumps(expected))
