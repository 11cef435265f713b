import bz2
import json
import shutil
from pathlib import Path

import pytest

from promptflow_icl.errors import DataError
from promptflow_icl.files import bundled
from promptflow_icl.index.index import Index
from promptflow_icl.index.recipe import Recipe
from tests.helpers import WordEmbedder
from tests.index.helpers import everything


def test_a_recipe_builds_from_its_own_folder_and_comes_back(tmp_path):
    (tmp_path / 'déjà "vu"').mkdir()
    (tmp_path / 'déjà "vu"/a.txt').write_text("word " * 30)
    recipe = tmp_path / "first.toml"
    recipe.write_text("sources = ['déjà \"vu\"']\nchunk_tokens = 16\nreranker = 'none'")
    first = Index.build(recipe, tmp_path / "first", embedder=WordEmbedder())
    assert (first.info.chunk_tokens, first.recipe.reranker) == (16, "none")
    (tmp_path / "second.toml").write_text(first.recipe.to_toml())
    second = Index.build(tmp_path / "second.toml", tmp_path / "second", embedder=WordEmbedder())
    assert (second.recipe, everything(second)) == (first.recipe, everything(first))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sources = ['a']\nchunk_size = 3", "'chunk_size': Not a known key.*chunk_tokens"),
        ("source = ['a']", "'source': Not a known key"),
        ("sources = 'a'", "'sources': .*list"),
        ("sources = []", "has no sources"),
        ("sources = ['a']\nchunk_tokens = 0", "'chunk_tokens': .*16"),
        ("sources = [", "not valid TOML"),
        pytest.param("a" + ".a" * 200_000 + " = 1", "nested too deeply", id="long key"),
        pytest.param("#" * 2_000_001, "limit of 2 MB", id="large"),
        ("sources = ['absent']", "absent"),
    ],
)
def test_a_bad_recipe_names_its_fault_and_writes_nothing(tmp_path, text, message):
    (tmp_path / "recipe.toml").write_text(text)
    with pytest.raises(DataError, match=message):
        Index.build(tmp_path / "recipe.toml", tmp_path / "index")
    assert not (tmp_path / "index").exists()


@pytest.mark.parametrize("name", ["sample", "hotpotqa-wiki"])
def test_the_shipped_recipes_use_the_defaults(name):
    recipe = Recipe.read(bundled(f"indexes/{name}.toml"))
    assert recipe == Recipe(sources=recipe.sources)


def test_the_wikipedia_recipe_reads_the_layout_of_the_dump(tmp_path):
    recipe = Path(shutil.copy(bundled("indexes/hotpotqa-wiki.toml"), tmp_path))
    folder = Path(Recipe.read(recipe).sources[0], "AA")
    folder.mkdir(parents=True)
    link = '<a href="Ridley%20Scott">him</a>'
    articles = [
        {"id": "1", "title": "Alien", "text": ["By him."], "text_with_links": [f"By {link}."]},
        {"id": "2", "title": "Ridley Scott", "text": ["A man."], "text_with_links": ["A man."]},
    ]
    (folder / "wiki_00.bz2").write_bytes(
        bz2.compress("\n".join(map(json.dumps, articles)).encode())
    )
    index = Index.build(recipe, tmp_path / "index", embedder=WordEmbedder())
    assert list(map(str, everything(index))) == ["Alien: By him.", "Ridley Scott: A man."]
    assert index.corpus().hyperlinked(0, 5) == [1]
