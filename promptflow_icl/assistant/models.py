"""The small trained models that find and check answers. Each loads on first use, once."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from promptflow_icl.engines.hardware import accelerate, import_torch
from promptflow_icl.engines.pretrained import (
    SAFE_WEIGHTS,
    check_tokenizer,
    load_encoder,
    load_pretrained,
    usable_device,
)
from promptflow_icl.engines.worker import Job, Worker
from promptflow_icl.plain import encodable

T = TypeVar("T")
Pair = tuple[str, str]

SPAN_READER = "deepset/tinyroberta-squad2"
SENTENCE_READER = "cross-encoder/qnli-electra-base"
ENTAILMENT_MODEL = "cross-encoder/nli-deberta-v3-small"
_WINDOW, _OVERLAP, _MOST_WINDOWS, _LONGEST_SPAN = 384, 64, 4, 40  # In tokens.
_QUESTION_CHARACTERS = 300


class Span(NamedTuple):
    """Where an answer stands in a text. `margin` is its logit less that of "no answer"."""

    margin: float
    start: int
    end: int


def answer_span(question: str, text: str) -> Span:
    return _call(_span_worker(), question, text)


def is_entailed(premise: str, hypothesis: str) -> bool:
    return _call(_entailment_worker(), premise, hypothesis)


def _call(worker: Worker[Pair, T], first: str, second: str) -> T:
    future = worker.submit((encodable(first), encodable(second)))
    try:
        return future.result()
    finally:
        future.cancel()


def _worker(load: Callable[[], Any], run: Callable[[Any, str, str], T]) -> Worker[Pair, T]:
    loaded = functools.cache(load)

    def handle(jobs: Sequence[Job[Pair, T]]) -> None:
        for job in jobs:
            job.finish(run(loaded(), *job.item))

    return Worker(handle)


@functools.cache
def _entailment_worker() -> Worker[Pair, bool]:
    def run(model: Any, premise: str, hypothesis: str) -> bool:
        (odds,) = model.predict(
            [(premise, hypothesis)], apply_softmax=True, show_progress_bar=False
        )
        return bool(odds[model.config.label2id["entailment"]] > 0.5)

    return _worker(lambda: load_encoder("verifier", ENTAILMENT_MODEL, None), run)


@functools.cache
def _span_worker() -> Worker[Pair, Span]:
    return _worker(_load_span_reader, _best_span)


def _load_span_reader() -> tuple[Any, Any]:
    torch = import_torch("The reader")
    from transformers import AutoModelForQuestionAnswering, AutoTokenizer

    def read(source: str, **hub: bool) -> tuple[Any, Any]:
        check_tokenizer(tokenizer := AutoTokenizer.from_pretrained(source, **hub))
        model = AutoModelForQuestionAnswering.from_pretrained(source, **SAFE_WEIGHTS, **hub)
        return tokenizer, model

    tokenizer, model = load_pretrained(SPAN_READER, "reader", read, "tokenizer_config.json")
    accelerate(model.to(usable_device(torch, None)))
    return tokenizer, model


def _best_span(reader: tuple[Any, Any], question: str, text: str) -> Span:
    import torch

    tokenizer, model = reader
    # In another script a character takes several tokens, so the question is cut by tokens too.
    asked = tokenizer.encode(question[-_QUESTION_CHARACTERS:], add_special_tokens=False)[-_OVERLAP:]
    tokens = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    ids, offsets = tokens["input_ids"], tokens["offset_mapping"]
    head = [tokenizer.cls_token_id, *asked, tokenizer.sep_token_id, tokenizer.sep_token_id]
    spans = [Span(float("-inf"), 0, 0)]
    for at in range(0, max(len(ids) - _OVERLAP, bool(ids)), _WINDOW - _OVERLAP)[:_MOST_WINDOWS]:
        window = [*head, *ids[at : at + _WINDOW], tokenizer.sep_token_id]
        with torch.inference_mode():
            logits = model(torch.tensor([window], device=model.device))
        starts, ends = logits.start_logits[0], logits.end_logits[0]
        # The model says "no answer" by pointing at the first token.
        margins = starts[len(head) : -1, None] + ends[None, len(head) : -1] - starts[0] - ends[0]
        allowed = torch.ones_like(margins, dtype=torch.bool).triu().tril(_LONGEST_SPAN)
        first, last = divmod(int(margins.masked_fill(~allowed, -torch.inf).argmax()), len(margins))
        spans.append(
            Span(float(margins[first, last]), offsets[at + first][0], offsets[at + last][1])
        )
    return max(spans)
