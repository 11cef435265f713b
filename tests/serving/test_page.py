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


def ask(page, question):
    expect(page.get_by_role("button", name="Ask")).to_be_visible()
    page.get_by_label("Question").fill(question)
    page.keyboard.press("Enter")
    return page.locator(".reply").last


def test_a_user_asks_follows_up_and_opens_a_citation(serve, visit, lm):
    page = visit(serve())
    expect(ask(page, "How long?").locator("p")).to_have_text("Three minutes.")
    ask(page, "And green tea?").get_by_text("[1] tea.md, Brewing").click()
    expect(page.locator("mark:visible")).to_have_text("Steep for three minutes.")
    assert "user=How long? | assistant=Three minutes.\n" in lm.prompts[1] + "\n"
    refusal = ask(page, "And coffee?")
    expect(refusal.locator("p")).to_have_text(
        ["I could not find that in the documents.", "Nearest passages"]
    )
    page.get_by_role("button", name="New conversation").click()
    expect(ask(page, "Afresh?")).to_contain_text("Three minutes.")
    assert page.locator(".reply").count() == 1 and "History: none" in lm.prompts[2]


def test_html_in_a_document_or_a_question_shows_as_text(serve, visit):
    text = f"The banner tag is {HTML} on every page."
    assistant = icl.Assistant(Shelf(**{f"Banner {HTML}": text}), judge=None)
    page = visit(serve(assistant.ask, lm=FakeLM(text)))
    reply = ask(page, f"What is the banner tag {HTML}?")
    reply.locator("summary").click()
    for part in (page.locator(".question"), *map(reply.locator, ["p", "summary", "mark"])):
        expect(part.first).to_contain_text(HTML)
    assert page.locator("img").count() == 0


def test_code_keeps_its_whitespace_and_fits_a_phone(serve, visit):
    code = f"if hot:\n    steep({'tea, ' * 40})\n\n    pour()"
    page = visit(serve(lm=FakeLM(f"Call `steep`:\n\n```python\n{code}\n```\n\n{'x' * 200}")))
    reply = ask(page, "How?")
    expect(reply.locator("summary")).to_be_visible()
    assert (reply.locator("pre").inner_text(), reply.locator("code").inner_text()) == (
        code,
        "steep",
    )
    assert page.locator("main").evaluate("e => e.scrollWidth") <= 360


def test_stop_cancels_the_call_and_a_failure_gives_the_question_back(serve, visit, held):
    page = visit(serve(lm=held))
    reply = ask(page, "How long?")
    (call := held.next()).write("Three minutes are enough for ")
    expect(reply).to_contain_text("Three")
    page.get_by_role("button", name="Stop").click()
    expect(reply).to_contain_text("Stopped.")
    assert call.ended.wait(20) and call.cancelled()
    reply = ask(page, "Again?")
    held.next().set_exception(icl.LMUnavailable("gone"))
    expect(reply).to_contain_text("The model server is down")
    expect(page.get_by_label("Question")).to_have_value("Again?")


def test_the_page_asks_for_a_key_until_it_is_right(serve, visit):
    page = visit(serve(key="right"))
    reply = ask(page, "How long?")
    for label, key in [("Enter the server's key.", "wrong"), ("That key is wrong.", "right")]:
        page.get_by_role("textbox", name=label).fill(key)
        page.keyboard.press("Enter")
    expect(reply).to_contain_text("Three minutes.")


def test_the_api_can_be_tried_from_its_docs(serve, visit):
    page = visit(serve(), "/docs")
    page.get_by_text("/ask", exact=True).click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("Three minutes.")
