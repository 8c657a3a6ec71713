"""Writes test/runtime/generation/models: tiny random generators, and transformers' output for them.

With the Python of requirements.txt:

    python -m uv pip install --no-deps --target OPTIMUM -r optimum.txt
    python -m uv pip install --no-deps --target GENAI onnx-ir==1.2.0 onnxruntime-genai==0.18.0
    PYTHONPATH=OPTIMUM python record_generators.py GENAI
"""

import json
import os
import shutil
import string
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
import torch
from generation import Case, greedy
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel
from optimum.exporters.onnx import export, main_export
from optimum.exporters.onnx.config import TextDecoderOnnxConfig
from optimum.exporters.onnx.model_configs import GPT2OnnxConfig
from optimum.onnx import merge_decoders
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    GPT2TokenizerFast,
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedModel,
    PreTrainedTokenizerFast,
    T5Config,
    T5ForConditionalGeneration,
    T5TokenizerFast,
)
from transformers.pytorch_utils import Conv1D

TARGET = Path(__file__).parents[2] / "runtime/generation/models"
POSITIONS = 128
NEW_TOKENS = 24
# Far above float32's rounding, so that no test depends on the order of a sum.
LEAST_MARGIN = 0.02

END, CHAT_START, CHAT_END = "<|endoftext|>", "<|im_start|>", "<|im_end|>"
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
# As byte-level BPE spells them: Ġ is a space, and Ã© is é.
MERGED_WORDS = (
    "Ġthe Ġand Ġof Ġto Ġin Ġis Ġwas Ġcat Ġon ing er ed en es at or ou ll st Ã© The user"
)
TO_FRENCH = "translate English to French: "
TO_GERMAN = "translate English to German: "

PROMPTS = [
    "Hi",
    "The cat",
    "Once upon a time",
    "Un café, s'il vous plaît",
    "Good night 🌙✨",
    "one, two, three,\nfour, five",
    "The river was wide and the boat was small.",
    "Zoë ate a crème brûlée 🍮 in the garden of the hôtel.",
    "When the rain stopped, the children ran to the harbour to count the ships.",
    "The keeper of the lighthouse climbed the stairs at dusk, lit the lamp, and wrote "
    "in the log that the sea was calm.",
]
CONVERSATIONS = [
    [("user", "Hello!")],
    [("system", "Be brief."), ("user", "Où est le café? ☕")],
    [("user", "Name a pet."), ("assistant", "A cat 🐈"), ("user", "And another?")],
]


def byte_tokenizer(special: list[str], **options: Any) -> PreTrainedTokenizerFast:
    merges = {
        word[:end]: (word[: end - 1], word[end - 1])
        for word in MERGED_WORDS.split()
        for end in range(2, len(word) + 1)
    }
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *merges, *special]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocabulary, list(merges.values())))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(special)
    return GPT2TokenizerFast(
        tokenizer_object=tokenizer, model_max_length=POSITIONS, **options
    )


def unigram_tokenizer() -> PreTrainedTokenizerFast:
    special = ["<pad>", "</s>", "<unk>"]
    words = "translate English French German to the The and was a in of cat le la un"
    pieces = [f"▁{word}" for word in words.split()] + "ing er ed en es ou st".split()
    # Emoji are left out, as in T5's own vocabulary.
    pieces += "▁" + string.ascii_letters + ".,:!?'éèëîôû"
    # Unequal scores, so that each text has one best split.
    scored = [(piece, -3 - index**0.5 / 4) for index, piece in enumerate(pieces)]
    tokenizer = Tokenizer(models.Unigram([(s, 0.0) for s in special] + scored, 2))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    tokenizer.post_processor = processors.TemplateProcessing(
        single="$A </s>", pair="$A </s> $B </s>", special_tokens=[("</s>", 1)]
    )
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.add_special_tokens(special)
    return T5TokenizerFast(
        tokenizer_object=tokenizer, extra_ids=0, model_max_length=POSITIONS
    )


def end_ids(model: PreTrainedModel) -> list[int]:
    ids = model.config.eos_token_id
    return ids if isinstance(ids, list) else [ids]


@torch.no_grad()
def randomise(model: PreTrainedModel, unprintable: list[int], seed: int) -> None:
    """transformers' own initialisation is so small that a model repeats one token."""
    torch.manual_seed(seed)
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Embedding):
            module.weight.normal_()
        elif isinstance(module, torch.nn.Linear | Conv1D):
            inputs = module.weight.shape[0 if isinstance(module, Conv1D) else 1]
            # T5 does not scale its attention scores, so its queries must be smaller.
            gain = 0.6 if name.endswith(".q") else 1.3
            module.weight.normal_(std=gain / inputs**0.5)
    model.lm_head.weight *= 4
    # Mostly readable text, with some broken UTF-8 and some early ends.
    model.lm_head.weight[unprintable] *= 0.7
    model.lm_head.weight[end_ids(model)] *= 1.2


def is_clear(result: Case) -> bool:
    ids = result["ids"]
    is_varied = len(ids) >= 3 and len(set(ids)) >= len(ids) / 3
    return is_varied and result["margin"] >= LEAST_MARGIN


def choose_weights(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, cases: list[Case]
) -> list[Case]:
    """Leaves the first seed's weights that suit the tests in `model`, and gives its results."""
    model.eval()
    texts = [tokenizer.decode([index]) for index in range(len(tokenizer))]
    unprintable = [
        i for i, s in enumerate(texts) if "\ufffd" in s or not s.isprintable()
    ]
    for seed in range(10_000):
        randomise(model, unprintable, seed)
        results = []
        for case in cases:
            results.append(greedy(model, tokenizer, case, NEW_TOKENS))
            if not is_clear(results[-1]):
                break
        else:
            ends = [r["ids"][-1] for r in results if len(r["ids"]) < NEW_TOKENS]
            distinct = {tuple(result["ids"]) for result in results}
            if (
                set(ends) == set(end_ids(model))
                and len(ends) <= len(cases) / 2
                and len(distinct) == len(cases)
            ):
                print(f"{model.config.model_type}: seed {seed}", flush=True)
                return results
    raise RuntimeError(f"No seed suits {model.config.model_type}")


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def shrink(file: Path) -> None:
    """Drops notes and shortens inner names, which outweigh weights as small as these."""
    model = onnx.load(file)
    names = {v.name: v.name for v in [*model.graph.input, *model.graph.output]} | {
        "": ""
    }

    def short(name: str) -> str:
        return names.setdefault(name, f"{len(names):x}")

    for graph in graphs_in(model.graph):
        graph.ClearField("value_info")
        values = [*graph.input, *graph.output, *graph.initializer]
        for value in values:
            value.name = short(value.name)
        for node in graph.node:
            node.ClearField("name")
            node.input[:] = map(short, node.input)
            node.output[:] = map(short, node.output)
        for part in [model, graph, *values, *graph.node]:
            part.ClearField("doc_string")
            part.ClearField("metadata_props")
    onnx.save(model, file)


def export_with_optimum(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, work: Path, task: str
) -> None:
    name = model.config.model_type
    model.save_pretrained(work / name)
    tokenizer.save_pretrained(work / name)
    main_export(str(work / name), TARGET / name, task=task)
    # tokenizer.json and tokenizer_config.json say the same.
    for file in ["vocab.json", "merges.txt", "special_tokens_map.json"]:
        (TARGET / name / file).unlink(missing_ok=True)


def variant_of(original: str, name: str) -> Path:
    ignore = shutil.ignore_patterns("*.onnx")
    return shutil.copytree(TARGET / original, TARGET / name, ignore=ignore)


class GPT2WithoutPositions(GPT2OnnxConfig):
    inputs = TextDecoderOnnxConfig.inputs


def export_legacy_gpt2(model: PreTrainedModel, work: Path) -> None:
    first, later = work / "first.onnx", work / "later.onnx"
    for file in [first, later]:
        config = GPT2WithoutPositions(
            model.config,
            task="text-generation",
            use_past=True,
            use_past_in_inputs=file == later,
        )
        export(model, config, file)
    folder = variant_of("gpt2", "gpt2-no-positions") / "onnx"
    folder.mkdir()
    merge_decoders(first, later, save_path=folder / "decoder_model_merged.onnx")


def convert_gpt2_to_float16() -> None:
    half = convert_float_to_float16(onnx.load(TARGET / "gpt2/model.onnx"))
    # The converter appends its casts at the end.
    OnnxModel(half).topological_sort(is_deterministic=True)
    onnx.save(half, variant_of("gpt2", "gpt2-fp16") / "model.onnx")


def build_llama_with_gqa(work: Path, genai: str) -> None:
    built = work / "built"
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
    folders = ["-i", str(work / "llama"), "-o", str(built), "-c", str(work / "cache")]
    options = ["-p", "fp32", "-e", "cpu", "--extra_options", "hf_token=false"]
    # The builder needs a newer transformers than Optimum accepts.
    env = os.environ | {"PYTHONPATH": genai}
    subprocess.run(builder + folders + options, env=env, check=True)
    folder = variant_of("llama", "llama-gqa")
    onnx.save(onnx.load(built / "model.onnx"), folder / "model.onnx")
    shutil.copy(built / "genai_config.json", folder)
    # Older exports keep the template in the tokenizer's settings.
    (folder / "chat_template.jinja").unlink()
    file = folder / "tokenizer_config.json"
    settings = json.loads(file.read_text()) | {"chat_template": CHAT_TEMPLATE}
    file.write_text(json.dumps(settings, indent=2) + "\n")


def record_gpt2(work: Path) -> dict[str, list[Case]]:
    tokenizer = byte_tokenizer([END])
    config = GPT2Config(
        vocab_size=len(tokenizer),
        n_positions=POSITIONS,
        n_embd=32,
        n_inner=48,
        n_layer=2,
        n_head=4,
        bos_token_id=tokenizer.eos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        tie_word_embeddings=False,
    )
    model = GPT2LMHeadModel(config)
    results = choose_weights(model, tokenizer, [{"prompt": p} for p in PROMPTS])
    logits = model(torch.tensor([results[2]["promptIds"]])).logits[0, -1]
    results[2]["firstLogits"] = [round(value, 6) for value in logits.tolist()]
    export_with_optimum(model, tokenizer, work, "text-generation-with-past")
    export_legacy_gpt2(model, work)
    convert_gpt2_to_float16()
    return dict.fromkeys(["gpt2", "gpt2-no-positions", "gpt2-fp16"], results)


def record_llama(work: Path, genai: str) -> dict[str, list[Case]]:
    special = [END, CHAT_START, CHAT_END]
    tokenizer = byte_tokenizer(special, eos_token=CHAT_END, chat_template=CHAT_TEMPLATE)
    end, start, chat_end = tokenizer.convert_tokens_to_ids(special)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        max_position_embeddings=POSITIONS,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        # The least with which GroupQueryAttention does the rotary embedding.
        head_dim=16,
        bos_token_id=start,
        eos_token_id=[chat_end, end],
    )
    model = LlamaForCausalLM(config)
    cases: list[Case] = [{"prompt": prompt} for prompt in PROMPTS]
    for turns in CONVERSATIONS:
        cases.append({"messages": [{"role": r, "content": c} for r, c in turns]})
    results = choose_weights(model, tokenizer, cases)
    export_with_optimum(model, tokenizer, work, "text-generation-with-past")
    build_llama_with_gqa(work, genai)
    return dict.fromkeys(["llama", "llama-gqa"], results)


def record_t5(work: Path) -> dict[str, list[Case]]:
    tokenizer = unigram_tokenizer()
    config = T5Config(
        vocab_size=len(tokenizer),
        n_positions=POSITIONS,
        # Narrower than the others, because three files hold the decoder's weights.
        d_model=16,
        d_kv=8,
        d_ff=16,
        num_layers=2,
        num_heads=2,
        decoder_start_token_id=0,
        tie_word_embeddings=False,
        task_specific_params={
            "translation_en_to_fr": {"prefix": TO_FRENCH},
            "translation_en_to_de": {"prefix": TO_GERMAN},
        },
    )
    model = T5ForConditionalGeneration(config)
    prompts = ["a", *(TO_FRENCH + p for p in PROMPTS[2:]), TO_GERMAN + PROMPTS[2]]
    results = choose_weights(model, tokenizer, [{"prompt": p} for p in prompts])
    export_with_optimum(model, tokenizer, work, "text2text-generation-with-past")
    return {"t5": results}


def main(genai: str) -> None:
    torch.set_num_threads(1)
    shutil.rmtree(TARGET, ignore_errors=True)
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        expected = record_gpt2(work) | record_llama(work, genai) | record_t5(work)
    for file in TARGET.rglob("*.onnx"):
        shrink(file)
    # One case a line.
    blocks = [
        f'"{name}": [\n' + ",\n".join(json.dumps(c, ensure_ascii=False) for c in cases)
        for name, cases in expected.items()
    ]
    text = "{\n" + "\n],\n".join(blocks) + "\n]\n}\n"
    (TARGET / "expected.json").write_text(text, "utf-8")


if __name__ == "__main__":
    main(sys.argv[1])
