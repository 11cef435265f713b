"""The evidence that a passage starts a chain, or continues one. None of it runs a model.

Every feature is a share, a rank or a deviation, so that one set of weights serves any corpus
and embedder. weights.json has the weight of each, by name.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from promptflow_icl.index.chains import links
from promptflow_icl.index.corpus import Corpus
from promptflow_icl.index.ranking import excerpt, hybrid, sentences
from promptflow_icl.names import title_key, words
from promptflow_icl.types import Passage

Array: TypeAlias = NDArray[np.floating[Any]]
Features: TypeAlias = dict[str, Array]
Chain: TypeAlias = tuple[int, ...]

# Rare in documents, so that idf would take them for the question's subject.
_ASKING = "what which who whom whose when where why how did does do"
_PREFIX = 5
_HYPERLINKS = 8
# Longer texts are searched whole, and only this much of them is weighed.
_QUESTION_CHARACTERS = 600
_PASSAGE_CHARACTERS = 3000


class Question:
    """A question's terms, with the share of its weight that each carries."""

    def __init__(self, corpus: Corpus, text: str) -> None:
        self.corpus = corpus
        self.idf = functools.cache(corpus.idf)
        self.rarity = functools.cache(self._rarity)
        self.hits = hybrid(corpus, text)
        if len(text) > _QUESTION_CHARACTERS:
            # What is asked stands before pasted text, or after it.
            text = f"{text[: _QUESTION_CHARACTERS // 2]} {text[-_QUESTION_CHARACTERS // 2 :]}"
        self.text = text
        self.titles = links.mentions(corpus, text)
        self.key = _padded(text)
        asking = set(corpus.terms(_ASKING))
        ordered = corpus.terms(text)
        self.terms = [term for term in dict.fromkeys(ordered) if term not in asking]
        self.phrases = list(dict.fromkeys(itertools.pairwise(ordered)))
        capitalised = set(corpus.terms(" ".join(w for w in text.split()[1:] if not w.islower())))
        self.weights = _shares([self.idf(term) for term in self.terms])
        self.name_weights = self.weights * [term in capitalised for term in self.terms]
        self.word_weights = _shares(self.weights - self.name_weights)
        self.phrase_weights = _shares([min(map(self.idf, pair)) for pair in self.phrases])
        self.top_idf = self.idf("\0") or 1.0

    def found(self, terms: Iterable[str]) -> Array:
        """1 for each of the question's terms among these, a half where only the start matches."""
        whole = set(terms)
        starts = {term[:_PREFIX] for term in whole}
        return np.array([((t in whole) + (t[:_PREFIX] in starts)) / 2 for t in self.terms])

    def share(self, terms: Iterable[str], *known: Iterable[str]) -> float:
        """How much of the terms' weight lies in any of the known collections."""
        weights = {term: self.idf(term) for term in terms}
        held = sum(w for term, w in weights.items() if any(term in group for group in known))
        return held / (sum(weights.values()) or 1.0)

    def _rarity(self, key: str) -> float:
        """From 0 to 1, counting only the terms that the question does not have."""
        terms = [term for term in self.corpus.terms(key) if term not in self.terms]
        return min(sum(map(self.idf, terms)) / self.top_idf / max(len(terms), 1) ** 0.5, 1.0)


class Candidate:
    """A passage, read against a question."""

    def __init__(self, question: Question, row: int, passage: Passage) -> None:
        corpus = question.corpus
        if len(passage.text) > _PASSAGE_CHARACTERS:
            passage = excerpt(corpus, passage, question.text, _PASSAGE_CHARACTERS // 6)
        self.question, self.row, self.passage = question, row, passage
        self.sentences = sentences(passage.text) or [""]
        self.keys = [_padded(sentence) for sentence in self.sentences]
        self.key = "|".join(self.keys)
        by_sentence = [corpus.terms(sentence) for sentence in self.sentences]
        heading = corpus.terms(passage.title)
        self.title = title_key(passage.title)
        self.title_terms = corpus.terms(self.title)
        # Where there is no title, the first name in the text usually stands for one.
        self.subject = corpus.terms(links.first_name(self.sentences[0]))
        self.terms = set(heading).union(*by_sentence)
        self.names = set().union(*map(links.names, [passage.title, *self.sentences]))
        self.name_words = {word for name in self.names for word in name.split()}
        self.found = question.found(self.terms)
        self.in_title = question.found(heading)
        self.in_opening = question.found(heading + by_sentence[0][:6])
        self.in_sentence = np.array([question.found(heading + terms) for terms in by_sentence])
        phrases = {pair for terms in [heading, *by_sentence] for pair in itertools.pairwise(terms)}
        self.phrases = np.array([pair in phrases for pair in question.phrases], float)
        self.named = row in question.titles.get(self.title, ())
        self.around = functools.cache(self._around)
        hits, weights = question.hits, question.weights
        self.alone = {
            "bm25": hits.lexical.get(row, 0.0),
            "bm25_rank": _reciprocal_rank(hits.lexical, row),
            "dense": hits.dense.get(row, 0.0),
            "dense_rank": _reciprocal_rank(hits.dense, row),
            "covers": self.found @ weights,
            "covers_in_a_sentence": (self.in_sentence @ weights).max(),
            "title_named": self.named,
            "title_named_weight": self.named * (self.in_title @ question.name_weights),
            "title_named_in_full": self.named and _padded(passage.title) in question.key,
            "title_in_question": question.share(heading, question.terms),
            "subject_in_question": question.share(self.subject, question.terms),
            "has_title": bool(self.title),
            "length": math.log1p(len(self.terms)) - 4,
        }

    @functools.cached_property
    def linked(self) -> dict[int, str]:
        """The rows that this passage points at, each with the title that it mentions, if any."""
        corpus = self.question.corpus
        rows = dict.fromkeys(corpus.hyperlinked(self.row, _HYPERLINKS), "")
        titles = links.mentions(corpus, self.passage.text)
        for title in sorted(titles, key=self.question.rarity, reverse=True):
            if title != self.title:
                rows |= {row: title for row in titles[title] if row not in rows}
        return rows

    def _around(self, key: str) -> tuple[Array, float]:
        """The question's terms in the sentence with this key, and its plain words just by it."""
        question = self.question
        for number, sentence in enumerate(self.keys):
            before, match, after = sentence.partition(f" {key} ")
            if match:
                close = " ".join(before.split()[-4:] + after.split()[:2])
                near = question.found(question.corpus.terms(close)) > 0
                return self.in_sentence[number], float(near @ question.word_weights)
        return self.in_sentence[0], 0.0


class Pool:
    """The candidates for one question. A chain is a tuple of their places in the pool."""

    def __init__(self, question: Question, candidates: Iterable[Candidate]) -> None:
        self.question, self.candidates = question, list(candidates)
        # The name that leads from one passage to another, for each hop that has been weighed.
        self.bridges: dict[Chain, str] = {}
        self._edges = functools.cache(self._edges_from)
        self._holders = Counter(name for c in self.candidates for name in c.names)
        self._alone = columns([c.alone for c in self.candidates])
        self._coverage = {
            name: (np.array([getattr(c, part) for c in self.candidates]), weights)
            for name, part, weights in [
                ("terms", "found", question.weights),
                ("names", "found", question.name_weights),
                ("words", "found", question.word_weights),
                ("phrases", "phrases", question.phrase_weights),
                ("in_title", "in_title", question.weights),
                ("in_opening", "in_opening", question.weights),
            ]
        }
        vectors = question.corpus.vectors([c.row for c in self.candidates])
        cosines = vectors @ question.hits.vector
        self._alone["cosine"] = _deviations(cosines)
        self._likeness = _deviations(vectors @ vectors.T)
        # What is left of the question's vector without each passage, against each other passage.
        self._remainder = _deviations(cosines - cosines[:, None] * (vectors @ vectors.T))

    def steps(self, chain: Chain) -> Features:
        """The features of adding each candidate to the chain."""
        members = list(chain)
        gains = {
            f"adds_{name}": (found - found[members].max(0, initial=0)).clip(0) @ weights
            for name, (found, weights) in self._coverage.items()
        }
        if not chain:
            return {f"first.{name}": value for name, value in (self._alone | gains).items()}
        found, weights = self._coverage["terms"]
        missing = (1 - found[members].max(0)) * weights
        edges, ones = self._edges(chain[-1]), np.ones(len(self.candidates))
        gain = gains["adds_terms"] / (gains["adds_terms"].max() or 1.0)
        named = np.maximum(self._alone["title_named"], self._alone["subject_in_question"] ** 2)
        tie = np.maximum(edges["link"], edges["shared_name"])
        earlier = [self._edges(member) for member in chain[:-1]]
        features = self._alone | gains | edges
        features |= {f"is_number_{n}": ones * (len(chain) + 1 == n) for n in (2, 3, 4)}
        features |= {
            "question_length": ones * (math.log1p(len(weights)) - 2.5),
            "long_question_goes_on": ones * (len(chain) > 1) * (math.log1p(len(weights)) - 2.5),
            "missing": ones * missing.sum(),
            "adds_most": gain,
            "adds_rarest": (found * missing).max(1, initial=0),
            "adds_in_a_sentence": np.array(
                [(c.in_sentence @ missing).max() for c in self.candidates]
            ),
            "adds_and_tied": gain * tie,
            "tied_or_named": np.maximum(tie, named),
            "both_named": named * named[members].max(),
            "link_from_named": edges["link"] * named[chain[-1]],
            "link_from_second_named": edges["link"] * named[chain[-1]] * named[members[:-1]].sum(),
            "named_after_link": named * (len(chain) > 1) * (1 - named[chain[-1]]),
        }
        for name in "link", "shared_name", "same_title":
            features[f"earlier_{name}"] = np.max([0 * ones, *(e[name] for e in earlier)], 0)
        return {f"next.{name}": value for name, value in features.items()}

    def _edges_from(self, place: int) -> Features:
        edges = columns([self._edge(place, other) for other in range(len(self.candidates))])
        return edges | {"likeness": self._likeness[place], "remainder": self._remainder[place]}

    def _edge(self, place: int, other: int) -> dict[str, float]:
        """What ties one passage to the next, beyond the words of the question."""
        question, one, two = self.question, self.candidates[place], self.candidates[other]
        rarity, asked = question.rarity, question.terms
        link = two.row in one.linked and not two.named
        title = one.linked.get(two.row, "")
        shared = sorted(name for name in one.names & two.names if rarity(name))
        name = max(shared, key=lambda n: rarity(n) / self._holders[n] ** 0.25, default="")
        bridge = self.bridges[place, other] = (title if link else "") or name
        here, near = one.around(bridge) if bridge else (0 * one.found, 0.0)
        there, _ = two.around(bridge) if bridge else (0 * one.found, 0.0)
        back = bool(one.title) and one.title != two.title and f" {one.title} " in two.key
        terms = (one.terms & two.terms).difference(asked)
        # An author's hyperlink says as much as a mention of a rare title.
        stated = float(link and not title)
        return {
            "link": link,
            "link_rarity": stated or link * rarity(title),
            "link_is_a_name": stated or (link and title in one.names),
            "link_near_question": link * near,
            "link_by_question_word": link and near > 0,
            "link_back": back,
            "link_back_unasked": back * rarity(one.title),
            "shared_name": stated or rarity(name),
            "shared_name_is_scarce": stated or rarity(name) / max(self._holders[name] - 1, 1),
            "shared_names": math.log1p(len(shared)),
            "shared_word": max(map(rarity, one.name_words & two.name_words), default=0.0),
            "shared_term": max(map(question.idf, terms), default=0.0) / question.top_idf,
            "bridge_near_question": near * rarity(bridge),
            "bridge_sentence": here @ question.word_weights * rarity(bridge),
            "bridge_sentence_adds": (there - one.found).clip(0) @ question.weights,
            "title_shared": stated or question.share(two.title_terms, terms),
            "title_explained": stated or question.share(two.title_terms, one.terms, asked) ** 2,
            "subject_shared": question.share(two.subject, terms),
            "subject_explained": question.share(two.subject, one.terms, asked) ** 2,
            "subject_shared_back": question.share(one.subject, terms),
            "same_title": bool(one.title) and one.passage.title == two.passage.title,
            "same_key": bool(one.title) and one.title == two.title,
        }


def _padded(text: str) -> str:
    return f" {' '.join(words(text)).casefold()} "


def _shares(weights: Iterable[float]) -> Array:
    array = np.array(list(weights), float)
    return np.array(array / (array.sum() or 1.0))


def _deviations(values: Array) -> Array:
    return (values - float(values.mean())) / (float(values.std()) or 1.0)


def _reciprocal_rank(ranked: dict[int, float], row: int) -> float:
    return 2 / (2 + list(ranked).index(row)) if row in ranked else 0.0


def columns(rows: list[dict[str, float]]) -> Features:
    return dict(zip(rows[0], np.array([list(row.values()) for row in rows], float).T, strict=True))
