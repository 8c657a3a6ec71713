"""Gives tokenizers our chat templates, and writes what apply_chat_template makes of chats."""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

# Tokenizers need no PyTorch, which takes most of transformers' time to load.
sys.modules["torch"] = None

from huggingface_hub import snapshot_download  # noqa: E402
from jinja2 import TemplateError  # noqa: E402
from transformers import AutoTokenizer, PreTrainedTokenizerBase, TokenizersBackend  # noqa: E402

Json = dict[str, Any]

HERE = Path(__file__).parent
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "tokenizer.json", "tokenizer_config.json"]

# A tokenizer, and the template that replaces its own. T5's marks spaces, as Mistral's does.
MODELS = {
    "smollm2": (SMOLLM2, None),
    "llama": (SMOLLM2, "llama.jinja"),
    "qwen": (SMOLLM2, "qwen.jinja"),
    "gemma": (SMOLLM2, "gemma.jinja"),
    "mistral": ("google-t5/t5-small", "mistral.jinja"),
}

TEXTS = [
    "",
    "\n  x = 1\n",
    "\ufeff\x85 padded \x1c\u00a0",
    "Vie\u0323\u0302t 😀 ½ İß 日本語",
    'it\'s "quoted" \\n <b>&amp; $& %s {0} {{ 7 * 7 }} {% x %}\r\n\x00',
    "<think>\n why \n</think>\n\n because ",
]
ARGUMENTS = {
    "city": "Zürich",
    "Days": [1, 2.5, 1e-7, None, True],
    "more": {"a": "it's"},
}
CALL = {
    "id": "call_0123456789",
    "function": {"name": "weather", "arguments": ARGUMENTS},
}


def said(role: str, content: object, **more: object) -> Json:
    return {"role": role, "content": content, **more}


def requests(reads_more: bool) -> list[Json]:
    ask, reply = said("user", "Hi", name="Al"), said("assistant", "Hello")
    result = said("tool", '{"sky": "clear"}', tool_call_id=CALL["id"])
    parts = [{"type": "text", "text": text} for text in TEXTS[1:3]]
    chats = [
        [said("system", "Be kind."), said("system", ""), ask],
        [ask, reply, said("system", "Be brief."), ask],
        [ask, ask],
        [ask, said("assistant", "Hello", reasoning="A greeting.")],
        *(
            [said("system", it), said("user", it), said("assistant", it), ask]
            for it in TEXTS
        ),
    ]
    # ortserve refuses calls that a template does not read, and joins such parts.
    if reads_more:
        chats += [
            [said("system", parts), said("user", parts), said("assistant", parts), ask],
            [ask, said("assistant", None, tool_calls=[CALL]), result, result],
            [ask, said("assistant", "", tool_calls=[CALL, CALL]), result],
        ]
    documents = [{"title": "É", "text": "a\nb", "pages": []}]
    variables = {"enable_thinking": False, "today": 1.5, "documents": documents}
    return [
        *({"messages": chat, "add_generation_prompt": True} for chat in chats),
        {"messages": [ask, reply], "add_generation_prompt": False},
        {
            "messages": [ask],
            "add_generation_prompt": True,
            "chat_template_kwargs": variables,
        },
        *(
            {"messages": [ask, said("assistant", it)], "continue_final_message": True}
            for it in TEXTS
        ),
    ]


def applied(tokenizer: PreTrainedTokenizerBase, request: Json) -> Json:
    options = request | request.get("chat_template_kwargs", {})
    options.pop("chat_template_kwargs", None)
    messages = options.pop("messages")
    try:
        prompt = tokenizer.apply_chat_template(messages, tokenize=False, **options)
    except (TemplateError, ValueError):
        return {"request": request, "right": {"status": 400}}
    ids = tokenizer.apply_chat_template(messages, return_dict=False, **options)
    return {"request": request, "right": {"prompt": prompt, "ids": ids}}


def main(folder: Path) -> None:
    chats = {}
    for name, (repository, template) in MODELS.items():
        shutil.copytree(
            snapshot_download(repository, allow_patterns=FILES),
            folder / name,
            ignore=lambda _, names: set(names) - set(FILES),
        )
        if template:
            shutil.copy(
                HERE / "chat_templates" / template,
                folder / name / "chat_template.jinja",
            )
        # As in tokens.py: AutoTokenizer would lose SmolLM2's own splitting of digits.
        loader = TokenizersBackend if repository == SMOLLM2 else AutoTokenizer
        tokenizer = loader.from_pretrained(folder / name)
        chats[name] = [applied(tokenizer, it) for it in requests(template is not None)]
    recorded = json.loads(
        (HERE / "../../runtime/generation/data/jinja.json").read_text("utf-8")
    )
    snippets = {
        source: tokenizer.apply_chat_template(
            **recorded["variables"],
            conversation=[{}],
            chat_template=source,
            tokenize=False,
        )
        for source in recorded["outputs"]
    }
    (folder / "expected.json").write_text(
        json.dumps({"chats": chats, "snippets": snippets})
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
