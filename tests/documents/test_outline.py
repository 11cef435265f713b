import random
import re
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache
from itertools import accumulate, pairwise
from statistics import mean

import pytest

from promptflow_icl.documents.chunking import Fit
from promptflow_icl.documents.reading import read_chunks
from promptflow_icl.documents.sources import find_files, format_of
from promptflow_icl.documents.whole_files import read_outline


def paragraphs_of(section):
    if section.blocks:
        cuts = pairwise([0, *section.blocks, len(section.text)])
        return [section.text[start:end] for start, end in cuts]
    return re.split(r"(?<=\n\n)", section.text)


def edits(paragraph, other):
    """Code is edited between its fences, as the readers always close a block that they open."""
    gap = paragraph[len(paragraph.rstrip()) :]
    fenced = re.fullmatch(r"(?s)(`{3,}\n)(.*)(\n`{3,}\s*)", paragraph)
    start, words, end = fenced.groups() if fenced else ("", paragraph.rstrip(), gap)
    yield "reword", [f"{start}Note that {words}{end}"]
    yield "reword", [f"{start}{words} One more sentence now ends this paragraph.{end}"]
    yield "remove", []
    yield "grow", [f"{start}{words} {other}{end}"]
    yield "replace", [other + gap]
    yield "add", [other + (gap or "\n\n"), paragraph]


@pytest.mark.slow
def test_changing_any_one_paragraph_changes_few_chunks(shared_data):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    tokenizer.no_truncation()
    tokenizer.no_padding()
    count_line = cache(lambda line: len(tokenizer.encode(line, add_special_tokens=False)))
    # No WordPiece token spans lines, so each line is counted once.
    fit = Fit(cache(lambda text: sum(map(count_line, text.split("\n")))), 254)
    files, _ = find_files([shared_data / "docs"])
    outlines = [read_outline(file.path, format_of(file.path)) for file in files]
    every = [p.strip() for o in outlines for s in o.sections for p in paragraphs_of(s)]
    prose = [text for text in every if 150 < len(text) < 500 and "```" not in text]
    rng, changed = random.Random(0), defaultdict(Counter)
    for file, outline in zip(files, outlines, strict=True):
        before = {str(chunk.passage) for chunk in outline.chunks(file.name, fit)}
        for place, section in enumerate(outline.sections):
            old = paragraphs_of(section) if section.text else []
            for index, paragraph in enumerate(old):
                for kind, edit in edits(paragraph, rng.choice(prose)):
                    new = [*old[:index], *edit, *old[index + 1 :]]
                    blocks = list(accumulate(map(len, new))) if section.blocks else []
                    sections = list(outline.sections)
                    text = "".join(new)
                    code = [m.span() for m in re.finditer(r"(?ms)^(`{3,})\n.*?\n\1", text)]
                    sections[place] = replace(section, text=text, blocks=blocks, code=code)
                    after = replace(outline, sections=sections).chunks(file.name, fit)
                    changed[kind][len({str(chunk.passage) for chunk in after} - before)] += 1
    sizes = [fit.count_tokens(str(c.passage)) for f in files for c in read_chunks(f, fit, [])]
    print(f"{len(sizes)} chunks of {mean(sizes):.0f} tokens on average. Edits by new chunks:")
    for kind, counts in changed.items():
        print(kind, sorted(counts.items()))
    assert max(sizes) <= 254 and mean(sizes) > 100
    assert max(changed["reword"] + changed["remove"]) <= 3
    total = sum(changed.values(), Counter())
    assert max(total) <= 4 and total[4] < total.total() / 400
