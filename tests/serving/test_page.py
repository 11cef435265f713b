"""The chat page and the API's page, in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from tests.helpers import Shelf

pytestmark = pytest.mark.slow
expect.set_options(timeout=20_000)

HTML = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens a page at a phone's width, and fails if it errs or asks anything of another server."""
    page, fetched, errors, homes = (
        browser.new_page(viewport={"width": 360, "height": 700}),
        [],
        [],
        [],
    )
    page.on("request", lambda request: fetched.append(request.url))
    page.on("pageerror", errors.append)
    page.on("console", lambda note: "Security Policy" in note.text and errors.append(note.text))

    def go(client, path="/"):
        homes.append(f"{client.base_url}/")
        page.goto(f"{client.base_url}{path}")
        return page

    yield go
    page.close()
    assert (errors, [url for url in fetched if not url.startswith(("data:", *homes))]) == ([], [])


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def ask(page, question):
    expect(button(page, "Ask")).to_be_enabled()
    page.get_by_label("Question").fill(question)
    page.keyboard.press("Enter")
    return page.locator(".reply").last


def test_a_reload_or_back_keeps_the_conversation_and_the_draft(serve, visit, lm):
    page = visit(client := serve())
    expect(ask(page, "How long?")).to_contain_text("[1] tea.md, Brewing")
    page.get_by_label("Question").fill("And gre")
    page.reload()
    visit(client, "/openapi.json").go_back()
    expect(page.locator(".answer")).to_have_text("Three minutes.")
    expect(page.get_by_label("Question")).to_have_value("And gre")
    expect(ask(page, "And green tea?")).to_contain_text("[1] tea.md")
    assert "user=How long? | assistant=Three minutes.\n" in lm.prompts[1] + "\n"
    expect(ask(page, "And coffee?")).to_contain_text("Nearest passages")
    button(page, "New conversation").click()
    expect(ask(page, "Afresh?")).to_contain_text("[1] tea.md")
    assert page.locator(".reply").count() == 1 and "History: none" in lm.prompts[2]


def test_it_names_the_documents_and_a_citation_opens_its_place(serve, visit, library, tmp_path):
    page = visit(serve(library, lm=FakeLM("Green tea takes three minutes [1]."), files=True))
    expect(page.locator("#some button")).to_have_text(["rice.txt", "tea.md"])
    ask(page, "How long is green tea steeped?").locator(".citation").click()
    expect(page.locator("mark")).to_have_text("Green tea is steeped for three minutes.")
    expect(page.locator("mark")).to_be_in_viewport()
    expect(page.get_by_text("Jar number 0 ")).not_to_be_in_viewport()
    with page.expect_download() as download:
        button(page, "Download").click()
    assert download.value.path().read_bytes() == (tmp_path / "kitchen/tea.md").read_bytes()
    page.go_back()
    expect(page.locator("#viewer")).to_be_hidden()
    button(page, "2 documents").click()
    button(page.locator("#viewer"), "rice.txt").click()
    expect(page.locator("#text p")).to_have_text("Rinse rice twice.")
    button(page, "Close").click()
    expect(page.locator(".answer")).to_be_in_viewport()


def test_html_in_a_document_or_a_question_shows_as_text(serve, visit):
    text = f"The banner tag is {HTML} on every page."
    assistant = icl.Assistant(Shelf(**{f"Banner {HTML}": text}), judge=None)
    page = visit(serve(assistant.ask, lm=FakeLM(text)))
    ask(page, f"What is the banner tag {HTML}?").locator(".citation").click()
    for part in (".question", ".answer", ".citation", "#viewed", "mark"):
        expect(page.locator(part)).to_contain_text(HTML)
    expect(button(page, "Download")).to_be_hidden()
    assert page.locator("img").count() == 0


def test_a_long_answer_opens_at_its_start_with_a_table_and_code_that_fit_a_phone(serve, visit):
    code = f"if hot:\n    steep({'tea, ' * 40})\n\n    pour()"
    table = "| Tea | Minutes |\n|---|---|\n| Green | 3 |"
    text = f"**First.**\n\n{table}\n\n```python\n{code}\n```\n\n{'x' * 200}" + "\n\nMore." * 40
    page = visit(serve(lm=FakeLM(text)))
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    for _ in range(2):
        expect((reply := ask(page, "How?")).locator(".citation")).to_be_visible()
    expect(reply.locator("strong")).to_be_in_viewport()
    expect(reply.locator(".citation")).not_to_be_in_viewport()
    expect(reply.locator("td")).to_have_text(["Green", "3"])
    button(reply, "Copy").click()
    expect(button(reply, "Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == code
    assert reply.locator("pre").evaluate("e => (e.scrollLeft = 100, e.scrollLeft)") == 100
    assert page.locator("main").evaluate("e => e.scrollWidth") <= 360


def test_a_double_click_asks_once_and_a_stall_shows_and_can_be_retried(serve, visit, held):
    page = visit(serve(lm=held))
    page.clock.install()
    page.get_by_label("Question").fill("How long?")
    button(page, "Ask").dblclick()
    (first := held.next()).write("Three minutes are enough for ")
    expect(reply := page.locator(".reply")).to_contain_text("Three")
    assert held.calls.empty() and not first.done()
    page.clock.fast_forward(10_000)
    expect(reply).to_contain_text("Still waiting")
    button(page, "Retry").click()
    held.next().end("Four minutes.")
    expect(reply).to_contain_text("Four minutes.")
    assert first.ended.wait(20) and first.cancelled()


def test_stop_cancels_the_call_and_a_failure_speaks_to_the_reader(serve, visit, held):
    page = visit(serve(lm=held))
    reply, call = ask(page, "How long?"), held.next()
    button(page, "Stop").click()
    expect(reply).to_contain_text("Stopped.")
    assert call.ended.wait(20) and call.cancelled()
    button(page, "Retry").click()
    held.next().set_exception(icl.LMUnavailable("http://127.0.0.1:9 cannot be reached."))
    said = "The assistant cannot answer just now. Try again in a minute."
    expect(reply.locator(".error")).to_have_text(said)


def test_the_key_is_asked_for_on_arrival_in_a_dialog_that_can_be_closed(serve, visit):
    page = visit(serve(key="right"))
    button(page.locator("#unlock"), "Close").click()
    expect(page.locator("#some")).to_contain_text("needs a key")
    reply = ask(page, "How long?")
    for label, key in [("needs a key", "wrong"), ("That key is wrong.", "right")]:
        page.get_by_role("textbox", name=label).fill(key)
        page.keyboard.press("Enter")
    expect(reply).to_contain_text("Three minutes.")
    button(page, "New conversation").click()
    expect(page.locator("#some")).to_be_empty()


def test_the_api_can_be_tried_from_its_docs(serve, visit):
    page = visit(serve(), "/docs")
    page.get_by_text("/ask", exact=True).click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("Three minutes.")
