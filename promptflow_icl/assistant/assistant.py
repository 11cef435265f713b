"""An assistant that answers from documents: rewrite, search, read, verify."""

import math
import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import Any, cast

from promptflow_icl.answer import MAX_QUESTION, Answer
from promptflow_icl.assistant import conversation, follow_ups, steps
from promptflow_icl.assistant.conversation import Exchange
from promptflow_icl.assistant.documents import open_documents
from promptflow_icl.assistant.extraction import extract
from promptflow_icl.assistant.saved import AskStep
from promptflow_icl.assistant.small_talk import kind_of_small_talk, reply_to
from promptflow_icl.assistant.statements import closest_quote
from promptflow_icl.assistant.verification import VerifiedReply, Verifier, is_supported
from promptflow_icl.core.body import Program
from promptflow_icl.core.scope import within
from promptflow_icl.core.step import Step
from promptflow_icl.core.strategy import SearchStrategy
from promptflow_icl.core.stream import say
from promptflow_icl.decorators import program
from promptflow_icl.errors import DataError, ParseError
from promptflow_icl.files import PathLike
from promptflow_icl.index.rerank import Reranker, Scorer
from promptflow_icl.search.findings import fuse
from promptflow_icl.search.retrieve import retrieve
from promptflow_icl.template.cited import Cited
from promptflow_icl.types import Message, Passage, Retriever

Reader = Step[[list[Passage], str], Cited] | Step[[list[Passage], str], str]

# Scores are the judge's logits, which run from about -11 to 11.
MIN_SCORE = -10.5
# Below this, a chat model tries a search in the documents' own language and spelling.
_WEAK = -5.0
# A question that scores this by itself needs no help from the conversation.
_STANDS_ALONE = 4.0
# Otherwise a passage gains up to this for being on the conversation's topic.
_ON_TOPIC = 8.0
# A passage this far below the best is not worth a chat model's tokens.
_FAR_BELOW = 6.0
_REMEMBERED, _LOOKED_BACK, _NEAREST, _TRIED_ON, _SAMPLE_CHARACTERS = 3, 8, 3, 3, 120


@dataclass(frozen=True)
class Found:
    """The question for the reader, what was searched for, and passages with the judge's scores."""

    question: str
    query: str
    passages: Sequence[Passage]

    @property
    def score(self) -> float:
        return max((passage.score for passage in self.passages), default=-math.inf)


@program
def found(context: list[Passage], query: str) -> list[Passage]:
    return context


class Assistant:
    """Answers with checked citations, or declines. It keeps no state, so threads may share it.

    `index` is an index, any retriever, or the path of an index or of a folder of documents.
    docs/assistant.md describes the parts that the other arguments replace.
    """

    def __init__(
        self,
        index: Retriever | PathLike,
        *,
        instruction: str = "",
        min_score: float = MIN_SCORE,
        judge: Scorer | EllipsisType | None = ...,
        search: SearchStrategy | None = None,
        rewrite: Step[[str, str], str] | None = None,
        read: Reader | None = None,
        verify: Verifier | None = is_supported,
    ) -> None:
        self.documents = open_documents(index)
        self.instruction, self.min_score = instruction, min_score
        self.judge = Reranker() if judge is ... else judge
        self._has_local_models = judge is ...
        self.search = (search or retrieve(self.documents))(found)
        self.rewrite, self.read, self.verify = rewrite, read, verify
        # A multihop search's later passages score low against the question, and are needed.
        self._far_below = math.inf if search else _FAR_BELOW
        # Its inner steps depend on the arguments, so each assistant has an `ask` of its own.
        inner: list[Step[..., Any]] = [self.search, rewrite or steps.rewrite, steps.reword]
        inner += [read or steps.read, verify if isinstance(verify, Step) else steps.supports]
        body = Program(cast(Program, self.ask.body).function, tuple(inner))
        own = AskStep("ask", self.ask.declared, body)
        vars(self).update(ask=own, __call__=own)

    @program
    def ask(self, question: str, history: Sequence[Message | Mapping[str, str]] = ()) -> Answer:
        """Answer a question from the documents. System messages in `history` are instructions."""
        if not isinstance(question, str) or not question.strip():
            raise DataError("The question is empty.")
        if len(question) > MAX_QUESTION:
            raise DataError(f"A question may have {MAX_QUESTION:,} characters. Shorten it.")
        instruction, exchanges = conversation.read_history(history)
        if kind := self._kind_of_small_talk(question):
            answer = Answer(reply_to(kind, self.documents.names() if kind == "about" else ()))
        else:
            asked = [e for e in exchanges[-_LOOKED_BACK:] if not self._kind_of_small_talk(e[0])]
            found = self.find(question.strip(), asked[-_REMEMBERED:])
            answer = self._answer(found, f"{self.instruction}\n{instruction}".strip())
        say(answer.text)
        return answer

    __call__ = ask

    def load_models(self) -> None:
        """Load the small models now, so that the first question does not wait for them."""
        self._kind_of_small_talk(sample := "What is this about?")
        self._judged(sample, self.documents.search(sample, 1))
        if not (self.read or steps.has_chat_model()):
            extract([Passage(text=sample)], sample)
        elif self.verify is is_supported:
            is_supported(sample, sample)

    def _kind_of_small_talk(self, message: str) -> str | None:
        return kind_of_small_talk(message, by_meaning=self._has_local_models)

    # Rewrite and search

    def find(self, question: str, exchanges: Sequence[Exchange] = ()) -> Found:
        """The passages for a question that follows these exchanges."""
        passages = self.search(question)
        can_rewrite = self.rewrite or steps.has_chat_model()
        if exchanges and not can_rewrite:
            return self._followed_up(question, passages, exchanges)
        if exchanges and (standalone := self._standalone(question, exchanges)) != question:
            # The question's own passages stay, so a poor rewriting cannot lose them.
            question, passages = standalone, _fused(self.search(standalone), passages)
        found = Found(question, question, self._judged(question, passages))
        if passages and found.score < _WEAK and steps.has_chat_model():
            with suppress(ParseError):
                query = steps.reword(str(passages[0])[:_SAMPLE_CHARACTERS], question) or question
                again = Found(question, query, self._judged(query, self.search(query)))
                return again if again.score > found.score else found
        return found

    def _standalone(self, question: str, exchanges: Sequence[Exchange]) -> str:
        with suppress(ParseError):
            rewrite = self.rewrite or steps.rewrite
            return rewrite(conversation.transcript(exchanges), question).strip() or question
        return question

    def _followed_up(
        self, question: str, passages: Sequence[Passage], exchanges: Sequence[Exchange]
    ) -> Found:
        """With no model to rewrite a follow-up, the judge picks its reading or its passages."""
        alone = Found(question, question, self._judged(question, passages))
        if alone.score >= _STANDS_ALONE:
            return alone
        query = f"{question} ({(topic := conversation.topic(exchanges))})"
        pool = _fused(self.search(query), passages)
        if self._has_local_models and (readings := follow_ups.readings(question, exchanges)):
            tried = (Found(each, each, self._judged(each, pool[:_TRIED_ON])) for each in readings)
            meant = max(tried, key=lambda found: found.score).question
            found = Found(meant, meant, self._judged(meant, _fused(self.search(meant), pool)))
            return found if found.score > alone.score else alone
        pool = self._judged(question, pool)
        ranked = [
            replace(passage, score=passage.score + _ON_TOPIC / (1 + math.exp(-on_topic.score / 2)))
            for passage, on_topic in zip(pool, self._judged(topic, pool), strict=True)
        ]
        return Found(question, query, sorted(ranked, key=lambda passage: -passage.score))

    def _judged(self, query: str, passages: Sequence[Passage]) -> list[Passage]:
        """Without a judge, or one that can read the query, each has even odds."""
        query = self.documents.corrected(query)
        logits = self.judge and self.judge.score([(query, str(passage)) for passage in passages])
        scores = logits or [0.0] * len(passages)
        return [replace(p, score=score) for p, score in zip(passages, scores, strict=True)]

    # Read and verify

    def _answer(self, found: Found, instruction: str) -> Answer:
        if not found.passages or found.score < self.min_score:
            cited = None
        elif self.read or steps.has_chat_model():
            cited = self._written(found, instruction)
        else:
            if instruction:
                warnings.warn("Only a chat model can follow an instruction.", stacklevel=2)
            cited = self._extracted(found.passages, found.question)
        if cited:
            return Answer(cited.text, cited.citations, query=found.query)
        nearest = (closest_quote(passage, found.query) for passage in found.passages[:_NEAREST])
        return Answer(None, nearest=tuple(nearest), query=found.query)

    def _extracted(self, passages: Sequence[Passage], question: str) -> Cited | None:
        return extract(list(passages), self.documents.corrected(question))

    def _written(self, found: Found, instruction: str) -> Cited | None:
        least = found.score - self._far_below
        context = [p for n, p in enumerate(found.passages) if n == 0 or p.score >= least]
        reply, written = VerifiedReply(found.question, context, self.verify, instruction), ""
        # Only the reader is given the instruction: a stream keeps the scope that it was made in.
        with within(instruction=instruction):
            pieces = (self.read or steps.read).stream(context, found.question)
        # A reply that cites a passage that is not there is checked like any other.
        with closing(pieces), suppress(ParseError):
            for piece in pieces:
                reply.update(written := written + piece)
                if reply.result:
                    say(reply.text)
                if reply.is_over:
                    break
        reply.update(written, is_whole=True)
        if reply.has_failed and self._has_local_models:
            return self._extracted(found.passages, found.query)
        return reply.result


def _fused(first: Sequence[Passage], second: Sequence[Passage]) -> list[Passage]:
    """Two rankings as one, in which the first counts for more."""
    return fuse([first, second], [1.5, 1])[: max(len(first), len(second))]
