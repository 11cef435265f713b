from email.message import EmailMessage

import pytest

from promptflow_icl.errors import DataError
from tests.documents.samples import pdf, text_at

SENDER = "From: Zoë <zoe@example.org>"


def message(subject="Café hours", body="We open at eight.", **options):
    mail = EmailMessage()
    mail["Subject"], mail["From"] = subject, "Zoë <zoe@example.org>"
    mail.set_content(body, **options)
    return mail


@pytest.mark.parametrize("charset", ["utf-8", "iso-8859-1"])
@pytest.mark.parametrize("transfer", ["8bit", "base64", "quoted-printable"])
def test_a_message_reads_the_same_however_it_was_encoded(passages, charset, transfer):
    [passage] = passages("mail", bytes(message(body="Thé à 8 h.", charset=charset, cte=transfer)))
    assert str(passage) == f"Café hours: {SENDER}\n\nThé à 8 h."
    assert passage.metadata["from"] == "Zoë <zoe@example.org>"


def test_of_two_versions_the_one_that_is_shown_is_read(text):
    mail = message(body="See this in your browser.")
    mail.add_alternative("<p>We open at <b>nine</b>.", subtype="html")
    assert text("mail", bytes(mail)) == f"{SENDER}\n\nWe open at nine."


def test_flowed_lines_are_joined(text):
    mail = message(body="We open at \nEight Bells.", params={"format": "flowed"})
    assert text("mail", bytes(mail)).endswith("We open at Eight Bells.")


def test_attached_documents_and_messages_are_read_and_other_files_are_named(read):
    mail, skipped = message(), []
    mail.add_attachment(
        pdf(text_at(50, 700, "Tea is 3.")), "application", "pdf", filename="menu.pdf"
    )
    mail.add_attachment(message("Keys", "Under the mat."))
    mail.add_attachment(b"PK", "application", "zip", filename="photos.zip")
    mail.add_attachment("hunter2", filename="passwords.txt")
    assert [str(c.passage) for c in read("a.eml", bytes(mail), skipped=skipped)[1:]] == [
        "Café hours > menu.pdf: Tea is 3.",
        f"Café hours > Keys: {SENDER}\n\nUnder the mat.",
    ]
    assert [entry.reason.split(":")[0] for entry in skipped] == [
        "attachment photos.zip",
        "attachment passwords.txt",
    ]


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_a_mailbox_gives_each_message_under_its_subject(passages, line_end):
    mails = [message("One", "Hi.\n\nFrom now on we close at six."), message("Two")]
    box = b"".join(b"From zoe Mon May  6 08:00:00 2024\n" + bytes(mail) + b"\n" for mail in mails)
    box = box.replace(b"\n", line_end)
    assert [(p.title, p.text.splitlines()[-1]) for p in passages("mail", box)] == [
        ("file > One", "From now on we close at six."),
        ("file > Two", "We open at eight."),
    ]


def test_a_damaged_message_in_a_mailbox_costs_no_other(read):
    mails, skipped = [b"Subject: Hi\n\nTh\xe9\n", bytes(message())], []
    box = b"".join(b"From zoe Mon May  6 08:00:00 2024\n" + mail for mail in mails)
    assert [c.passage.title for c in read("a.mbox", box, skipped=skipped)] == ["Café hours"]
    assert [entry.reason[:18] for entry in skipped] == ["message 1: damaged"]


def test_a_message_that_is_cut_short_or_is_none_is_refused(read):
    (mail := message()).add_attachment("x" * 500, filename="a.txt")
    with pytest.raises(DataError, match=r"^cut short"):
        read("a.eml", bytes(mail)[:-200])
    with pytest.raises(DataError, match="not an e-mail"):
        read("a.eml", b"Just some words.")


def test_an_attachment_that_cannot_be_read_costs_no_other_part(read):
    mail, skipped = message(), []
    mail.add_attachment(b"caf\xe9", "text", "plain", filename="old.txt")
    mail.add_attachment(b"%PDF", "application", "pdf", filename="cut.pdf")
    assert [c.passage.title for c in read("a.eml", bytes(mail), skipped=skipped)] == ["Café hours"]
    assert [entry.reason for entry in skipped] == [
        "attachment old.txt: not UTF-8 text. Save it as UTF-8.",
        "attachment cut.pdf: damaged, or not a PDF.",
    ]
