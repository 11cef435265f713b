"""Queries as people type them: a version number, or a word with a slip in it.

python benchmarks/as_typed.py versions CHANGELOG.md    # any with a heading for each release
python benchmarks/as_typed.py slips DATA
"""

import argparse
import random
import re
import string
import tempfile
from pathlib import Path

from question_sets import TUNED_ARTICLES, xquad

import promptflow_icl as icl

WORDINGS = ("What changed in {}?", "release notes for version {}", "v{}")


def versions(changelog: Path, folder: Path) -> None:
    """Each of the latest 60 releases becomes a file, with its first 1,500 characters."""
    (notes := folder / "notes").mkdir()
    heading = r"^#+ .*?(\d+\.\d+\.\d+).*\n"
    sections = re.finditer(f"{heading}(?:(?!{heading}).*\n)*", changelog.read_text(), re.M)
    releases = list({found[1]: found[0][:1500] for found in sections}.items())[:60]
    for number, (_, text) in enumerate(releases):
        (notes / f"{number}.md").write_text(text)
    index = icl.Index.build(notes, folder / "index")
    for wording in WORDINGS:
        firsts = [index.search(wording.format(version), 1)[0].source for version, _ in releases]
        right = sum(source == f"{number}.md" for number, source in enumerate(firsts))
        print(f"{wording.format('X')}: {right} of {len(releases)} come first", flush=True)


def slip(word: str, chance: random.Random) -> str:
    """A letter is dropped, added, changed, or swapped with the next."""
    at, letter = chance.randrange(len(word) - 1), chance.choice(string.ascii_lowercase)
    first, second = word[at], word[at + 1]
    two = chance.choice([second, letter + first + second, letter + second, second + first])
    return word[:at] + two + word[at + 2 :]


def slips(data: Path, folder: Path) -> None:
    """XQuAD's questions, with a slip in every word of six letters or more."""
    asked = xquad(data / "xquad/en.json", slice(TUNED_ARTICLES, None)).part(0, None, 8)
    index, chance = icl.Index.build(asked.passages, folder / "index"), random.Random(0)
    firsts = {"As written": 0, "With slips": 0}
    for question, gold in asked.questions:
        typed = re.sub("[A-Za-z]{6,}", lambda found: slip(found[0], chance), question)
        for name, query in zip(firsts, (question, typed), strict=True):
            firsts[name] += index.search(query, 1)[0].id in gold
    for name, right in firsts.items():
        print(f"{name}: {right} of {len(asked.questions)} come first")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["versions", "slips"])
    parser.add_argument("path", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (versions if options.job == "versions" else slips)(options.path, Path(folder))


if __name__ == "__main__":
    main()
