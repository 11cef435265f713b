"""An assistant that answers from documents: search, judge, read, and check what was read."""

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from types import EllipsisType

from promptflow_icl.answer import MAX_QUESTION, Answer
from promptflow_icl.assistant import conversation, quoting, steps
from promptflow_icl.assistant.claims import is_refusal
from promptflow_icl.assistant.conversation import Exchange
from promptflow_icl.assistant.documents import Documents, open_documents
from promptflow_icl.assistant.evidence import Evidence, is_about, weigh
from promptflow_icl.assistant.near_miss import as_asked
from promptflow_icl.assistant.prose import is_latin, keywords, names
from promptflow_icl.assistant.questions import asks_how, is_small_talk, leans, points, wants_phrase
from promptflow_icl.assistant.support import Supported
from promptflow_icl.core.define import program
from promptflow_icl.core.scope import current_lm, within
from promptflow_icl.core.step import Step
from promptflow_icl.core.strategy import SearchStrategy
from promptflow_icl.core.stream import say
from promptflow_icl.errors import DataError, ParseError
from promptflow_icl.files import PathLike
from promptflow_icl.index.index import Index
from promptflow_icl.index.rerank import Reranker, Scorer
from promptflow_icl.plain import digest
from promptflow_icl.search.retrieve import retrieve
from promptflow_icl.types import END_THINK, Message, Passage, Retriever

Reader = Step[[list[Passage], str], str]

_JUDGED = 3
# With this much over `min_score`, the evidence outweighs a small model's doubt, or the history.
_SURE = 4.0
# Within this of it, the judge is in doubt, and the reader decides.
_DOUBTFUL = 2.0


@dataclass(frozen=True)
class Found:
    """The standalone query, its passages, and the first few of those as evidence, best first."""

    query: str
    passages: Sequence[Passage]
    evidence: Sequence[Evidence]

    @property
    def score(self) -> float:
        return max((each.score for each in self.evidence), default=float("-inf"))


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
        min_score: float = 0.0,
        judge: Scorer | EllipsisType | None = ...,
        search: SearchStrategy | None = None,
        rewrite: Step[[str, str], str] = steps.rewrite,
        read: Reader | None = None,
    ) -> None:
        self.index = open_documents(index) if isinstance(index, str | os.PathLike) else index
        self.instruction = instruction
        self.min_score = min_score
        self.judge = Reranker() if judge is ... else judge
        self.search = (search or retrieve(self.index))(found)
        self.rewrite = rewrite
        self.extract = None if read else steps.extract
        self.entails = steps.entails
        self.write = read or steps.write

    @property
    def fingerprint(self) -> str:
        """An evaluation records it, so that runs with other settings are never mixed."""
        judge = getattr(self.judge, "name", type(self.judge).__name__)
        return digest([type(self).__name__, self.instruction, self.min_score, judge])

    @program
    def ask(self, question: str, history: Sequence[Message | Mapping[str, str]] = ()) -> Answer:
        """Answer a question from the documents. System messages in `history` are instructions."""
        if not isinstance(question, str) or not question.strip():
            raise DataError("The question is empty.")
        if len(question) > MAX_QUESTION:
            raise DataError(f"A question may have {MAX_QUESTION:,} characters. Shorten it.")
        instruction, exchanges = conversation.read_history(history)
        instruction = f"{self.instruction}\n{instruction}".strip()
        answer = Answer(None)
        if not is_small_talk(question):
            answer = self._answered(question, self.find(question.strip(), exchanges), instruction)
        say(answer.text)
        return answer

    __call__ = ask

    def _answered(self, question: str, found: Found, instruction: str) -> Answer:
        nearest = tuple(each.citation() for each in found.evidence)
        declined = Answer(None, nearest=nearest, query=found.query)
        if not self._may_hold_answer(found) or self._is_near_miss(question, found):
            return declined
        with within(instruction=instruction):
            if self.extract and current_lm().info.mode != "chat":
                if instruction:
                    warnings.warn("Only a chat model can follow an instruction.", stacklevel=2)
                answer = self._extracted(found, self.extract)
            else:
                answer = self._written(found, instruction)
        return answer or declined

    def _may_hold_answer(self, found: Found) -> bool:
        if not found.evidence:
            return False
        # A reader finds some length of time in any passage, so a doubtful one must share a word.
        shares = keywords(found.query) & keywords(str(found.evidence[0].passage))
        return found.score >= self.min_score - (_DOUBTFUL if shares else 0)

    def _is_near_miss(self, question: str, found: Found) -> bool:
        """To the judge, "sick" is as near to "parental" as "big" is to "large"."""
        # flan-t5 was trained on entailment. Small decoders only guess, and large ones need no help.
        if current_lm().info.mode != "seq2seq" or asks_how(found.query):
            return False
        sentence = found.evidence[0].citation().quote
        # The user's own words: a follow-up's query may have gained the old topic's kind.
        if swapped := as_asked(sentence, question, [each.passage for each in found.evidence]):
            with suppress(ParseError):
                return is_latin(swapped) and not self.entails(sentence, swapped)
        return False

    def find(self, question: str, exchanges: Sequence[Exchange] = ()) -> Found:
        """Search for the question, and for its standalone form if it is a follow-up."""
        passages = self.search(question)
        if not exchanges:
            return self._judged(question, passages)
        if leans(question):
            query = self._standalone(question, exchanges)
            # The question's own passages stay, so a model's query cannot make the search worse.
            return self._judged(query, conversation.fused(self.search(query), passages))
        alone = self._judged(question, passages)
        is_clear = alone.score >= self.min_score + (0 if names(question) else _SURE)
        if is_clear and not points(question):
            return alone
        query = self._standalone(question, exchanges)
        # The old topic always finds its own passages. They must suit the question itself too.
        suitable = [passage for passage in self.search(query) if is_about(passage, question)]
        if not suitable:
            return alone
        joined = self._judged(query, conversation.fused(suitable, passages))
        if joined.score > alone.score:
            plain = self._judged(question, [joined.evidence[0].passage])
            if plain.score > alone.score - quoting.CLOSE:
                return joined
        return replace(alone, passages=conversation.fused(passages, suitable))

    def _standalone(self, question: str, exchanges: Sequence[Exchange]) -> str:
        topic = conversation.topic(exchanges)
        said = " ".join(filter(None, sum(topic, ())))
        if current_lm().info.mode != "seq2seq" or is_latin(f"{said} {question}"):
            with suppress(ParseError):
                if conversation.is_faithful(query := self.rewrite(said, question), question, said):
                    return query
        return conversation.with_topic(question, exchanges)

    def _judged(self, query: str, passages: Sequence[Passage]) -> Found:
        return Found(query, passages, weigh(query, passages[:_JUDGED], self.judge))

    def _quoted(self, found: Found) -> Answer | None:
        held = [each for each in found.evidence if each.score >= self.min_score]

        def section(passage: Passage) -> Sequence[Passage]:
            index = self.index.index if isinstance(self.index, Documents) else self.index
            if not isinstance(index, Index):
                return found.passages
            return index.where(source=passage.source, title=passage.title).search(passage.text)

        return quoting.excerpt(found.query, held, section) if held else None

    def _extracted(self, found: Found, extract: Reader) -> Answer | None:
        """A model that cannot write prose picks a phrase. The rest is quoted."""
        if wants_phrase(found.query):
            close = [each for each in found.evidence if each.score > found.score - quoting.CLOSE]
            with suppress(ParseError):
                written = extract([each.passage for each in close[:2]], found.query)
                if is_refusal(written) and found.score < self.min_score + _SURE:
                    return None
                if answer := quoting.phrase(written, found.query, close[:2]):
                    return answer
        return self._quoted(found)

    def _written(self, found: Found, instruction: str) -> Answer | None:
        """A chat model writes. Where it strays from the passages, they speak for themselves."""
        if found.score < self.min_score:
            return None
        judged = [each.passage for each in found.evidence]
        others = [passage for passage in found.passages if passage not in judged]
        evidence = [*found.evidence, *weigh(found.query, others, None)]
        context = [_as_data(each.passage) for each in evidence]
        reply = Supported(found.query, evidence, instruction)
        try:
            with closing(self.write.stream(context, found.query)) as pieces:
                for piece in pieces:
                    if piece == END_THINK:  # All before it was a thought that had no opening tag.
                        reply = Supported(found.query, evidence, instruction)
                        continue
                    reply.add(piece)
                    say(reply.text)
                    if reply.ended:
                        break
            reply.add("", last=True)
        except ParseError:
            reply.ended = True
        if reply.is_whole:
            return Answer(reply.text, reply.citations(), query=found.query)
        if not reply.text and (reply.refused or found.score < self.min_score + _DOUBTFUL):
            return None
        quoted = self._quoted(found)
        if not (quoted and reply.text):
            return quoted
        cited = {each.text: each for each in (*reply.citations(), *quoted.citations)}
        text = f"{reply.text}\n\nThe documents say:\n\n{quoted.answer}"
        return Answer(text, tuple(cited.values()), query=found.query)


def _as_data(passage: Passage) -> Passage:
    """Between tags that its own text cannot close."""
    text = re.sub(r"(?i)<(?=\s*/?\s*passage)", "&lt;", str(passage))
    return replace(passage, title="", text=f"<passage>\n{text}\n</passage>")
