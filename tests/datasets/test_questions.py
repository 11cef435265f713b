import json
import statistics

import pyarrow
import pyarrow.parquet
import pytest

import promptflow_icl as icl
from promptflow_icl.datasets import load_questions, paragraph
from promptflow_icl.datasets.scoring import official_scores, paragraph_recall
from promptflow_icl.datasets.supporting_facts import sentences, supporting_facts

ORIGINAL = {
    "_id": 7,
    "question": "When?",
    "answer": 1979,
    "supporting_facts": [["Alien", 2]],
    "context": [["Alien", ["A film.", "", " From 1979."]]],
}
HUB = {
    "id": "7",
    "question": "When?",
    "answer": "1979",
    "supporting_facts": {"title": ["Alien"], "sent_id": [2]},
    "context": {"title": ["Alien"], "sentences": [["A film.", "", " From 1979."]]},
}


def test_every_layout_gives_the_same_question(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps([ORIGINAL], indent=1))
    (tmp_path / "b.json").write_text(f"\n{json.dumps(HUB)}\r\n\n", encoding="utf-8-sig")
    (tmp_path / "c.jsonl").write_text(json.dumps({k.title(): v for k, v in ORIGINAL.items()}))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([HUB]), tmp_path / "d.PARQUET")
    for path in tmp_path.iterdir():
        [question] = load_questions(path)
        assert (question.id, question.output) == ("7", ["1979"])
        assert question.metadata["supporting_facts"] == [("Alien", 2)]
        [alien] = question.metadata["paragraphs"]
        assert alien.text == "A film. From 1979."
        assert sentences(alien)[2] == "From 1979."


def test_questions_may_be_a_spreadsheet(tmp_path):
    (path := tmp_path / "own.csv").write_text("Question;Answer\nWhen?;1979\n\nWho? ; Scott\n")
    questions = [(q.id, q.inputs["question"], q.output) for q in load_questions(path)]
    assert questions == [("1", "When?", ["1979"]), ("2", "Who?", ["Scott"])]


def test_a_paragraph_given_whole_is_split_into_sentences():
    whole = paragraph("Scott", "Mr. Scott directs. He is from South Shields.")
    assert sentences(whole) == ["Mr. Scott directs.", "He is from South Shields."]


def test_musique_is_scored_by_paragraph_with_aliases(tmp_path):
    parts = [
        {"title": "T", "paragraph_text": t, "is_supporting": t == "Two."} for t in ("One.", "Two.")
    ]
    row = {"id": "m", "question": "?", "answer": "US", "answer_aliases": ["America"]}
    (path := tmp_path / "m.jsonl").write_text(json.dumps(row | {"paragraphs": parts}))
    [question] = load_questions(path)
    assert [paragraph_recall(question, [p]) for p in question.metadata["paragraphs"]] == [0, 1]
    assert official_scores(question, "america", [("T", 3)])["joint_f1"] == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no questions"),
        ("[]", "holds no questions"),
        ('[{"question": "x"', "not valid JSON"),
        (f'{json.dumps(HUB)}\n{{"question": "x"}}', "line 2: the field 'answer' is missing"),
        (json.dumps([ORIGINAL, {"question": "x", "answer": "y"}]), "record 2.*or none"),
        ("[3]", "record 1 is not in the layout"),
        (json.dumps([ORIGINAL | {"context": "text"}]), "not in the layout"),
        (json.dumps([ORIGINAL | {"question": " "}]), "empty"),
        (json.dumps([ORIGINAL | {"answer": ""}]), "empty"),
        (json.dumps([ORIGINAL, ORIGINAL]), "two questions have the id '7'"),
    ],
)
def test_a_malformed_file_is_named_with_its_place(tmp_path, text, message):
    (path := tmp_path / "bad.json").write_text(text)
    with pytest.raises(icl.DataError, match=rf"bad\.json.*{message}"):
        load_questions(path)


def test_supporting_facts_are_the_link_and_the_answer():
    film = paragraph("Alien (film)", ["It is a film.", "It sold well.", "Ridley Scott made it."])
    other = paragraph("Heat", ["It is a film too."])
    scott = paragraph("Ridley Scott", ["He directs.", "He likes tea.", "He is from South Shields."])
    facts = supporting_facts("Where is Alien's maker from?", "South Shields", [film, other, scott])
    assert {("Alien (film)", 2), ("Ridley Scott", 2)} <= set(facts)
    assert not {("Alien (film)", 1), ("Ridley Scott", 1), ("Heat", 0)} & set(facts)


def test_the_scorer_gives_the_official_figures(shared_data):
    theirs = json.loads((shared_data / "hotpotqa/predictions.json").read_text())
    scores = [
        official_scores(q, theirs["answer"][q.id], map(tuple, theirs["sp"][q.id]))
        for q in load_questions(shared_data / "hotpotqa/dev.json")
    ]
    means = {name: round(100 * statistics.fmean(s[name] for s in scores), 2) for name in scores[0]}
    assert means == {"em": 72.45, "f1": 83.22, "sp_f1": 89.94, "joint_f1": 75.72}


def test_the_public_files_are_read(shared_data):
    original = {q.id: q for q in load_questions(shared_data / "hotpotqa/dev.json")}
    from_hub = load_questions(shared_data / "hotpotqa/hub_layout.jsonl")
    assert from_hub == [original[question.id] for question in from_hub]
    assert len(load_questions(shared_data / "2wiki/dev.json")) == 200
    for question in load_questions(shared_data / "musique/dev.jsonl"):
        assert len(question.metadata["supporting_paragraphs"]) >= 2


def test_spaces_around_titles_and_decomposed_accents_change_no_score(tmp_path):
    row = ORIGINAL | {"answer": "cafe\u0301", "context": [[" Alien ", ["A café."]]]}
    (path := tmp_path / "a.json").write_text(json.dumps([row]))
    [question] = load_questions(path)
    assert paragraph_recall(question, question.metadata["paragraphs"]) == 1
    assert official_scores(question, "Caf\u00e9", [])["em"] == 1


def test_a_table_s_cell_may_list_aliases(tmp_path):
    (path := tmp_path / "questions.csv").write_text(
        'question,answer\nWhere?,"[""Prague"", ""Praha""]"\n'
    )
    assert load_questions(path)[0].output == ["Prague", "Praha"]


def test_a_corpus_with_no_text_is_refused(tmp_path):
    (path := tmp_path / "corpus.csv").write_text("title,text\nAlien,\nHeat,\n")
    with pytest.raises(icl.DataError, match="'text' is empty in every row"):
        icl.datasets.load_corpus(path)
