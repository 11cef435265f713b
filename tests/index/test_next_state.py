"""What an update writes."""

import random

from promptflow_icl.types import Passage
from tests.index.helpers import SHELF, build, contents, edition, everything, observed


def segments(index):
    return len(list(index.path.glob("segment-*")))


def test_one_new_file_or_row_writes_a_small_share_of_the_index(tmp_path):
    (docs := tmp_path / "docs").mkdir()
    rows = "".join(f'{{"id": "{passage.id}", "text": "{passage.text}"}}\n' for passage in SHELF)
    (docs / "shelf.jsonl").write_text(rows)
    index = build(docs, tmp_path / "index")
    for name, text in {"a.txt": "Apples.", "shelf.jsonl": '{"text": "New."}\n' + rows}.items():
        before = contents(index.path)
        (docs / name).write_text(text)
        assert index.update().added == 1
        written = [new for path, new in contents(index.path).items() if before.get(path) != new]
        assert sum(map(len, written)) < 0.01 * sum(map(len, before.values()))


def test_many_updates_leave_few_segments_that_rank_as_a_fresh_build_does(tmp_path):
    chance, words = random.Random(0), ["red", "green", "apples", "Title 0", "sky", "corn"]

    def made(number):
        title, text = f"Title {number % 40}", " ".join(chance.choices(words, k=4))
        return Passage(title=title, text=text, source=str(number % 7), metadata={f"k{number}": 1})

    passages = [made(number) for number in range(600)]
    index, counts = build(passages, tmp_path / "index"), set()
    for turn in range(1, 25):
        del passages[chance.randrange(len(passages))]
        passages.insert(chance.randrange(len(passages)), passages.pop())
        passages.insert(chance.randrange(len(passages)), made(1000 + turn))
        passages.append(passages[turn] if turn % 3 else made(2000 + turn))
        index.update(passages)
        counts.add(segments(index))
        if turn % 6 == 0:
            queries = "red apples of Title 1", "sky", "appels"
            assert observed(index, *queries) == observed(
                build(passages, tmp_path / f"{turn}"), *queries
            )
    assert counts == {1, 2}


def test_compacting_erases_removed_text_and_changes_no_result(tmp_path):
    index = build([*SHELF, Passage(text="The password is quokka.")], tmp_path)
    index.update(SHELF + edition("new", 3))
    assert "quokka" not in str(index.search("password quokka", 1000))
    assert index.corrected("quokkas quokko") == "quokkas quokko"
    before = observed(index, "new item2")
    index.compact()
    assert (observed(index, "new item2"), segments(index)) == (before, 1)
    assert not any(b"quokka" in content for content in contents(tmp_path).values())


def test_an_index_can_be_emptied_and_filled_again(tmp_path):
    index = build(SHELF, tmp_path)
    assert (index.update([]).removed, index.search("shelf")) == (700, [])
    assert index.update(SHELF[:2]).added == 2
    assert everything(index) == SHELF[:2]
