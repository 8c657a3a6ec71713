"""huggingface_hub's InferenceClient gets, at each of a model's URLs, what /predictions gives."""

import dataclasses
from pathlib import Path

import numpy as np
from checks import Way, check, raises, run_checks, same, settings
from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError

wanted = settings.wanted
root = Way(name="the root", path="")
base = Way(name="the base URL", path="/hf-inference/models/{}")
predictions = Way(name="/predictions", path="/predictions/{}")
ways = [root, base, predictions]


def client(way: Way, model: str, key: str = settings.key) -> InferenceClient:
    # Two models that take the same request cannot share a root.
    url = settings.urls[model] + way.path.format(model)
    return InferenceClient(url, token=key)


def close(found: object, expected: object) -> None:
    np.testing.assert_allclose(np.array(found), np.array(expected), atol=1e-5)


def same_labels(found: list, scores: dict[str, float]) -> None:
    same([it.label for it in found], list(scores))
    close([it.score for it in found], list(scores.values()))


def same_fields(found: object, fields: dict) -> None:
    same({key: dataclasses.asdict(found)[key] for key in fields}, fields)


@check(*ways)
def feature_extraction(way: Way) -> None:
    embed = client(way, "embedder").feature_extraction
    one = embed(settings.texts[0])
    same(one.shape, (384,) if way is predictions else (1, 384))
    close(one.ravel(), wanted["vectors"][0])
    close(embed(settings.texts), wanted["vectors"])
    raw = embed(settings.texts[0], normalize=False).ravel()
    assert np.linalg.norm(raw) > 2
    close(raw / np.linalg.norm(raw), wanted["vectors"][0])
    with raises(HfHubHTTPError, "the model's limit is 256"):
        embed("word " * 300)
    close(embed(["word " * 300], truncate=True), embed(["word " * 254]))


@check(*ways)
def sentence_similarity(way: Way) -> None:
    source, *others = np.array(wanted["vectors"])
    found = client(way, "embedder").sentence_similarity(
        settings.texts[0], settings.texts[1:]
    )
    close(found, others @ source)


@check(*ways)
def text_classification(way: Way) -> None:
    classify = client(way, "classifier").text_classification
    same_labels(classify(settings.text), wanted["classes"])
    same_labels(
        classify(settings.text, top_k=1), dict([*wanted["classes"].items()][:1])
    )


@check(*ways)
def zero_shot_classification(way: Way) -> None:
    labels, scores = wanted["zero_shot"]["labels"], wanted["zero_shot"]["scores"]
    found = client(way, "classifier").zero_shot_classification(
        settings.text, sorted(labels)
    )
    same_labels(found, dict(zip(labels, scores, strict=True)))


@check(*ways)
def token_classification(way: Way) -> None:
    found = client(way, "tagger").token_classification(settings.text)
    assert found
    for entity, fields in zip(found, wanted["entities"], strict=True):
        same_fields(entity, fields)


@check(*ways)
def question_answering(way: Way) -> None:
    same_fields(
        client(way, "reader").question_answering("bad", settings.text), wanted["answer"]
    )


@check(*ways)
def image_classification(way: Way) -> None:
    classify = client(way, "colours").image_classification
    image = Path(settings.image)
    same_labels(classify(image), wanted["colours"])
    same_labels(classify(image.read_bytes()), wanted["colours"])
    same_labels(classify(image, top_k=2), dict([*wanted["colours"].items()][:2]))


@check(*ways)
def object_detection(way: Way) -> None:
    detect = client(way, "detector").object_detection
    found = detect(Path(settings.image))
    assert found
    for it, fields in zip(found, wanted["objects"], strict=True):
        same_fields(it, fields)
    same(detect(Path(settings.image), threshold=1.0), [])


@check(*ways)
def automatic_speech_recognition(way: Way) -> None:
    transcribe = client(way, "whisper-tiny").automatic_speech_recognition
    same(
        transcribe(Path(settings.sound).read_bytes()).text, wanted["transcript"]["text"]
    )


@check(root, base)
def health_and_keys(way: Way) -> None:
    with raises(HfHubHTTPError, "401.*Token Authorization failed"):
        client(way, "embedder", "wrong").feature_extraction("a")
    url = settings.urls["embedder"] + way.path.format("embedder")
    assert InferenceClient(
        url, token=settings.key, provider="hf-inference"
    ).health_check()


run_checks()
