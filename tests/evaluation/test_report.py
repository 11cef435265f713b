import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from tests.helpers import Shelf, answer

HTML = "</script><img src=x onerror=alert(1)><!--"


@pytest.fixture
def report(tmp_path):
    step = icl.retrieve(Shelf(Title=f"Why {HTML}"))(icl.self_consistency(2)(answer))
    examples = [icl.Example({"question": f"Why {n}?"}, "right") for n in range(150)]
    examples += [
        icl.Example({"question": f"Why {text}"}, "right") for text in (f"so {HTML}", "down")
    ]
    with icl.using(FakeLM({"?\n": "right", f"so {HTML}": HTML, "down": icl.LMError("502")})):
        icl.evaluate(step, examples, out=tmp_path)
    return icl.write_report(tmp_path)


def test_no_text_from_a_run_is_markup(report):
    assert "<img" not in report.read_text("utf-8")
    assert "\\u003cimg src=x" in report.read_text("utf-8")


def test_a_report_overwrites_no_other_kind_of_file(report):
    with pytest.raises(icl.DataError, match=r"ends in \.html"):
        icl.write_report(report.parent, report.with_name("records.jsonl"))
    (own := report.with_name("index.html")).write_text("mine")
    with pytest.raises(icl.DataError, match="is not a report"):
        icl.write_report(report.parent, own)
    assert icl.write_report(report.parent) == report


@pytest.mark.slow
def test_the_report_filters_and_opens_traces_in_chromium(report):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        fetched, errors = [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("pageerror", errors.append)
        page.goto(report.as_uri())
        expect(page.locator("#cards")).to_contain_text("98.7")
        expect(page.locator(".row")).to_have_count(100)
        page.click("#more")
        expect(page.locator(".row")).to_have_count(152)
        page.select_option("#show", "wrong")
        expect(page.locator(".row")).to_have_count(2)
        page.fill("#search", "onerror")
        page.click(".row > summary")
        expect(page.locator(".row")).to_contain_text(f"votes {HTML} ×2")
        page.get_by_text("Passage 1: Title").click()
        expect(page.get_by_text(f"Why {HTML}", exact=True)).to_be_visible()
        assert (page.locator("img").count(), fetched, errors) == (0, [report.as_uri()], [])
