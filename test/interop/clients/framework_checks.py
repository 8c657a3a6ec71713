"""LangChain and LlamaIndex get the vectors of their texts."""

import hashlib
import os
import shutil
import tempfile

import numpy as np
import openai
from checks import Way, check, raises, run_checks, settings
from langchain_openai import OpenAIEmbeddings
from llama_index.embeddings.text_embeddings_inference import TextEmbeddingsInference

url = settings.urls["embedder"]
vectors = settings.wanted["vectors"]

# tiktoken would download its vocabulary. It checks this copy against the hash of the original.
cache = tempfile.TemporaryDirectory()
source = b"https://openaipublic.blob.core.windows.net/encodings/cl100k_base.tiktoken"
shutil.copy(
    settings.vocabulary, os.path.join(cache.name, hashlib.sha1(source).hexdigest())
)
os.environ["TIKTOKEN_CACHE_DIR"] = cache.name


def close(found: list, expected: list) -> None:
    np.testing.assert_allclose(found, expected, atol=1e-5)


def langchain(**options: object) -> OpenAIEmbeddings:
    return OpenAIEmbeddings(base_url=f"{url}/v1", api_key=settings.key, **options)


@check(
    Way(name="its defaults", options={}),
    Way(name="our model's name", options={"model": "embedder"}),
    Way(name="texts", options={"check_embedding_ctx_length": False}),
)
def langchain_embeds(way: Way) -> None:
    embeddings = langchain(**way.options)
    close(embeddings.embed_documents(settings.texts), vectors)
    close(embeddings.embed_query(settings.texts[0]), vectors[0])


@check()
def langchain_truncates_only_when_asked() -> None:
    with raises(openai.BadRequestError, "limit is 256"):
        langchain().embed_query("word " * 300)
    cutting = langchain(model_kwargs={"extra_body": {"truncate": True}})
    close(cutting.embed_query("word " * 300), langchain().embed_query("word " * 254))


@check(
    Way(name="the root", path=""),
    Way(name="the base URL", path="/hf-inference/models/embedder"),
)
def llama_index_embeds(way: Way) -> None:
    embeddings = TextEmbeddingsInference(
        "embedder", url + way.path, auth_token=settings.key
    )
    close(embeddings.get_text_embedding_batch(settings.texts), vectors)
    close(embeddings.get_query_embedding(settings.texts[0]), vectors[0])


run_checks()
