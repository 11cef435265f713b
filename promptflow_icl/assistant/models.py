"""The small trained models that find and check answers. Each loads on first use, once."""

import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from huggingface_hub import snapshot_download, try_to_load_from_cache

from promptflow_icl.engines.hardware import import_torch
from promptflow_icl.engines.pretrained import SAFE_WEIGHTS, load_encoder, load_pretrained
from promptflow_icl.engines.worker import Job, Worker
from promptflow_icl.index.onnx_bert import Bert, load_int8
from promptflow_icl.index.rerank import DEFAULT_RERANKER
from promptflow_icl.lm.quiet import quietly
from promptflow_icl.plain import encodable

T = TypeVar("T")

SPAN_READER = "deepset/tinyroberta-squad2"
SENTENCE_READER = "cross-encoder/qnli-electra-base"
ENTAILMENT_MODEL = "cross-encoder/nli-deberta-v3-small"
_FILES = ["config.json", "tokenizer.json", "model.safetensors"]
_MOST_TOKENS, _LONGEST_SPAN = 512, 40


class Span(NamedTuple):
    """Where an answer stands in a text. `margin` is its logit less that of "no answer"."""

    margin: float
    start: int
    end: int


def answer_span(question: str, text: str) -> Span:
    return _call(_load_span_reader, _best_span, question, text)


def answer_logit(question: str, sentence: str) -> float:
    """Positive if the sentence seems to answer the question."""
    return _call(_load_sentence_reader, _classified, question, sentence)


def is_entailed(premise: str, hypothesis: str) -> bool:
    return _call(_load_verifier, _entailed, premise, hypothesis)


def _call(load: Callable[[], Any], run: Callable[[Any, str, str], T], *texts: str) -> T:
    future = _worker(load, run).submit(tuple(map(encodable, texts)))
    try:
        result: T = future.result()
        return result
    finally:
        future.cancel()


@functools.cache
def _worker(load: Callable[[], Any], run: Callable[..., Any]) -> Worker[tuple[str, ...], Any]:
    loaded = functools.cache(load)

    def handle(jobs: Sequence[Job[tuple[str, ...], Any]]) -> None:
        for job in jobs:
            job.finish(run(loaded(), *job.item))

    return Worker(handle)


class _Reader(Bert):
    """RoBERTa and ELECTRA are BERT under other names, each with a small head of its own."""

    def __init__(self, name: str, *, head: str, int8: bool) -> None:
        super().__init__(folder := _folder_of(name), _MOST_TOKENS)
        self._head = {key: array for key, array in self._weights().items() if key.startswith(head)}
        if self._config["model_type"] == "roberta":
            self._positions = self._positions[self._config["pad_token_id"] + 1 :]
        self._int8, self._in_torch = int8, None
        # ONNX Runtime runs it wherever that runs the search's own models.
        if load_int8("reranker", DEFAULT_RERANKER, None) is None:
            import_torch("The reader")
            from transformers import AutoModel

            with quietly():
                self._in_torch = AutoModel.from_pretrained(folder, **SAFE_WEIGHTS)
            self._in_torch.requires_grad_(False)

    def _weights(self) -> dict[str, Any]:
        prefix = f"{self._config['model_type']}."
        return {name.removeprefix(prefix): array for name, array in super()._weights().items()}

    def states(self, question: str, text: str) -> Any:
        """The last layer's vector for each token."""
        if self._in_torch is None:
            return self._run(self._session(self._int8), question, text)
        tokens, tensor = self.tokenizer.encode(question, text), import_torch("The reader").tensor
        outputs = self._in_torch(tensor([tokens.ids]), token_type_ids=tensor([tokens.type_ids]))
        return outputs.last_hidden_state[0].numpy()

    def linear(self, name: str, x: Any) -> Any:
        return x @ self._head[f"{name}.weight"].T + self._head[f"{name}.bias"]


def _folder_of(name: str) -> Path:
    def download(source: str, **hub: bool) -> str:
        offline = hub["local_files_only"]
        return snapshot_download(name, allow_patterns=_FILES, local_files_only=offline)

    cached = [try_to_load_from_cache(name, file) for file in _FILES]
    if all(isinstance(path, str) for path in cached):
        return Path(str(cached[0])).parent
    return Path(load_pretrained(name, "reader", download, "model.safetensors"))


def _load_span_reader() -> _Reader:
    return _Reader(SPAN_READER, head="qa_outputs", int8=True)


def _best_span(reader: _Reader, question: str, text: str) -> Span:
    tokens = reader.tokenizer.encode(question, text)
    if not (inside := [n for n, part in enumerate(tokens.sequence_ids) if part == 1]):
        return Span(-np.inf, 0, 0)
    starts, ends = reader.linear("qa_outputs", reader.states(question, text)).T
    # The model says "no answer" by pointing at the first token.
    margins = starts[inside, None] + ends[None, inside] - starts[0] - ends[0]
    allowed = np.tril(np.triu(np.ones_like(margins, dtype=bool)), _LONGEST_SPAN)
    first, last = divmod(int(np.where(allowed, margins, -np.inf).argmax()), len(inside))
    start, end = tokens.offsets[inside[first]][0], tokens.offsets[inside[last]][1]
    return Span(float(margins[first, last]), start, end)


def _load_sentence_reader() -> _Reader:
    # A few of its activations are so large that int8 loses the rest.
    return _Reader(SENTENCE_READER, head="classifier", int8=False)


def _classified(reader: _Reader, question: str, sentence: str) -> float:
    wide = reader.linear("classifier.dense", reader.states(question, sentence)[0])
    gelu = wide * (1 + np.vectorize(math.erf)(wide / math.sqrt(2))) / 2
    return float(reader.linear("classifier.out_proj", gelu).item())


def _load_verifier() -> Any:
    return load_encoder("verifier", ENTAILMENT_MODEL, None)


def _entailed(model: Any, premise: str, hypothesis: str) -> bool:
    (odds,) = model.predict([(premise, hypothesis)], apply_softmax=True, show_progress_bar=False)
    return bool(odds[model.config.label2id["entailment"]] > 0.5)
