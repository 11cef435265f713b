import contextlib
import os
import random
import shutil

import pytest

from promptflow_icl.errors import DataError, IndexUnusable
from promptflow_icl.index.index import Index
from promptflow_icl.types import Passage
from tests.helpers import WordEmbedder
from tests.index.helpers import SHELF, build, edition, observed

PRICES = [Passage(text="The fee is 100 euros.", metadata={"n": 1}), *edition("old", 5)]


def stored_files(folder):
    return sorted(path for path in folder.rglob("[!.]*") if path.is_file())


def flip(file, place, bit=8):
    content = bytearray(file.read_bytes())
    content[place] ^= bit
    file.write_bytes(content)


def opened(folder):
    return Index.open(folder, embedder=WordEmbedder())


@pytest.mark.parametrize("mend", [build, lambda passages, path: opened(path).update(passages)])
def test_changed_text_is_an_error_until_it_is_mended_without_embedding(tmp_path, mend):
    build(PRICES + SHELF, tmp_path)
    [file] = tmp_path.glob("segment-*/passages.jsonl")
    flip(file, file.read_bytes().index(b"100 euros"))
    with pytest.raises(IndexUnusable, match=r"damaged.*icl index build"):
        opened(tmp_path).search("fee")
    with pytest.raises(IndexUnusable):
        opened(tmp_path).compact()
    mended = mend(PRICES + SHELF, tmp_path)
    assert getattr(mended, "report", mended).embedded == 0
    assert opened(tmp_path).search("fee", 1) == PRICES[:1]


def test_only_a_changed_vector_is_embedded_again(tmp_path):
    build(PRICES, tmp_path)
    flip(next(tmp_path.glob("segment-*/vectors.bin")), -100)
    assert build(PRICES, tmp_path).report.embedded == 1


def test_a_flipped_bit_anywhere_gives_no_wrong_text_or_raw_error_and_a_build_mends_it(tmp_path):
    good, chance = build(PRICES, tmp_path / "good"), random.Random(0)
    for number, file in enumerate(3 * stored_files(good.path)):
        copy = shutil.copytree(good.path, tmp_path / str(number))
        place = chance.randrange(file.stat().st_size)
        flip(copy / file.relative_to(good.path), place, 1 << chance.randrange(8))
        with contextlib.suppress(DataError):
            assert set(opened(copy).search("fee of old itemm", 9)) <= set(PRICES)
        assert observed(build(PRICES, copy), "fee of old") == observed(good, "fee of old")


@pytest.mark.parametrize("damage", [os.unlink, lambda file: os.truncate(file, 5)])
def test_a_file_that_is_missing_or_cut_short_is_an_error_that_a_build_mends(tmp_path, damage):
    good = build(PRICES, tmp_path / "good")
    for number, file in enumerate(stored_files(good.path)):
        copy = shutil.copytree(good.path, tmp_path / str(number))
        damage(copy / file.relative_to(good.path))
        with pytest.raises(DataError, match=r"is damaged|holds no index"):
            opened(copy).recipe  # noqa: B018
        assert build(PRICES, copy).search("fee", 1) == PRICES[:1]
        assert len(stored_files(copy)) == len(stored_files(good.path))


@pytest.mark.parametrize("name", ["passages.jsonl", "vectors.bin", "dense.faiss", "keys.bin"])
def test_a_file_of_another_index_is_noticed(tmp_path, name):
    ours, other = build(PRICES, tmp_path / "ours"), build(PRICES[:3], tmp_path / "other")
    next(other.path.rglob(name)).replace(next(ours.path.rglob(name)))
    with pytest.raises(IndexUnusable, match="is damaged"):
        Index.open(ours.path)
