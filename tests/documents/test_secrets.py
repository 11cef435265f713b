import base64
import json
import random

import pytest

from promptflow_icl.documents.sources import find_files
from promptflow_icl.errors import DataError

# Put together here, so that no scanner takes this file for a leak.
NOISE = base64.b32encode(random.Random(0).randbytes(50)).decode()
PEM = f"-----BEGIN {'PRIVATE'} KEY-----\n{NOISE}\n-----END PRIVATE KEY-----"


def test_files_that_are_named_as_secrets_are_skipped_but_pages_about_them_are_not(tmp_path):
    secret = ["Chrome Passwords.csv", "ann_accessKeys.csv", "client_secret_12.apps.json"]
    secret += [
        "credentials.json",
        "github-recovery-codes.txt",
        "service-account.json",
        "token.json",
    ]
    harmless = ["credentials.md", "password-policy.txt", "secretaries.csv", "tokens.json"]
    for name in secret + harmless:
        (tmp_path / name).write_text("text")
    files, skipped = find_files([tmp_path])
    assert [file.name for file in files] == harmless
    assert [entry.source for entry in skipped if "secrets" in entry.reason] == secret


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("notes.md", f"# Server\n\n```\n{PEM}\n```"),
        ("notes.md", f"---\nkey: ghp_{NOISE[:36]}\n---\nText"),
        ("notes.txt", f"id = AKIA{NOISE[:16]}"),
        ("project-3f2a.json", json.dumps({"type": "service_account", "private_key": PEM})),
        ("settings.json", json.dumps({"name": "app", "db": {"Password": NOISE[:12] + "7"}})),
        ("export.csv", f"name,url,password\nShop,shop.test,letmein\nBank,bank.test,{NOISE[:9]}7\n"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_a_file_that_holds_a_secret_is_refused_without_repeating_it(read, name, content):
    with pytest.raises(DataError, match="secret") as refusal:
        read(name, content, skipped=[])
    assert NOISE[:6] not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("guide.md", "Set password = hunter2, and the id AKIA" + "IOSFODNN7EXAMPLE."),
        ("guide.md", PEM.replace(NOISE, "...")),
        (
            "labels.json",
            '{"name": "Login", "password": "Password", "api_key": "Your key, 32 long"}',
        ),
        ("sample.json", '{"name": "app", "api_key": "<YOUR_API_KEY_GOES_HERE_1>"}'),
    ],
)
def test_examples_and_placeholders_are_no_secrets(read, name, content):
    assert len(read(name, content)) == 1


def test_a_key_that_is_quoted_in_a_corpus_costs_only_its_row(read):
    rows, skipped = [{"text": "Fine."}, {"text": f"Why does this fail? {PEM}"}], []
    chunks = read("a.jsonl", "\n".join(map(json.dumps, rows)), skipped=skipped)
    assert [chunk.passage.text for chunk in chunks] == ["Fine."]
    assert skipped[0].reason.startswith("line 2: it holds a secret: a private key")
