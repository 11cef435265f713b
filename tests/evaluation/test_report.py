import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import pytest
from playwright.sync_api import expect, sync_playwright

import promptflow_icl as icl
from tests.evaluation.helpers import RIGHT, evaluated
from tests.helpers import Shelf, answer, ask, films, pairs, returning

HTML = "</script><img src=x onerror=alert(1)><!--"
PLANNED = pairs(*(f"q{number}." for number in range(200)))


@pytest.fixture
def report(tmp_path):
    step = icl.retrieve(Shelf(Title=f"Why {HTML}"))(icl.self_consistency(2)(answer))
    examples = [icl.Example({"question": f"Why {n}?"}, "right") for n in range(150)]
    examples += [
        icl.Example({"question": f"Why {text}"}, "right") for text in (f"so {HTML}", "down")
    ]
    replies = {"?\n": "right", f"so {HTML}": HTML, "down": icl.LMError("502")}
    evaluated(replies, step, examples, out=tmp_path)
    return icl.write_report(tmp_path)


def test_no_text_from_a_run_is_markup(report):
    assert "<img" not in report.read_text("utf-8")
    assert "\\u003cimg src=x" in report.read_text("utf-8")


def test_a_report_overwrites_no_other_kind_of_file(tmp_path):
    evaluated(RIGHT, out=tmp_path)
    with pytest.raises(icl.DataError, match=r"ends in \.html"):
        icl.write_report(tmp_path, tmp_path / "records.jsonl")
    (own := tmp_path / "index.html").write_text("mine")
    with pytest.raises(icl.DataError, match="is not a report"):
        icl.write_report(tmp_path, own)
    assert icl.write_report(tmp_path) == icl.write_report(tmp_path) == tmp_path / "report.html"


def test_a_half_written_record_is_left_out_and_the_rest_are_reported(tmp_path):
    evaluated(RIGHT, out=tmp_path)
    first, second, *others = (tmp_path / "records.jsonl").read_text().splitlines()
    (tmp_path / "records.jsonl").write_text("\n".join([first, second[:200], *others, ""]))
    with pytest.warns(match="line 2 is cut short"):
        assert "3 of 4 examples" in icl.write_report(tmp_path).read_text()


def numbered(prompt):
    return int(prompt.partition("Question: q")[2].partition(".")[0])


@pytest.mark.slow
class TestInChromium:
    @pytest.fixture(scope="class")
    @classmethod
    def browser(cls):
        if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
            pytest.skip("chromium is not on PATH")
        with sync_playwright() as playwright:
            yield playwright.chromium.launch(executable_path=chromium)

    @pytest.fixture
    def opened(self, browser):
        """Opens a page, which must raise no error and fetch nothing but itself."""
        page, fetched, errors = browser.new_page(), [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("pageerror", errors.append)

        def open_(path):
            page.goto(path.as_uri())
            return page

        yield open_
        assert (len({url.partition("#")[0] for url in fetched}), errors) == (1, [])
        page.close()

    def test_rows_are_filtered_and_open_their_traces(self, opened, report):
        page = opened(report)
        expect(page.locator("#cards")).to_contain_text("98.7")
        expect(page.locator(".row")).to_have_count(100)
        page.click("#more")
        expect(page.locator(".row")).to_have_count(152)
        page.select_option("#show", "wrong")
        expect(page.locator(".row")).to_have_count(2)
        page.fill("#search", "onerror")
        page.click(".row > summary")
        expect(page.locator(".row")).to_contain_text(f"{HTML} ×2")
        page.get_by_text("Passage 1: Title").first.click()
        expect(page.get_by_text(f"Why {HTML}", exact=True).first).to_be_visible()
        assert page.locator("img").count() == 0

    def test_a_refused_request_shows_its_prompt_with_roles(self, opened, tmp_path):
        evaluated(
            RIGHT | {"two": icl.LMError("400")}, icl.few_shot(pairs("zero"))(ask), out=tmp_path
        )
        page = opened(icl.write_report(tmp_path))
        page.select_option("#show", "error")
        page.click(".row > summary")
        page.get_by_text("no reply").click()
        expect(page.locator(".turn > .dim").nth(-2)).to_have_text("assistant")
        expect(page.locator(".turn").last).to_contain_text("userQuestion: two")

    def test_a_stopped_run_says_how_far_it_got(self, opened, tmp_path):
        def reply(prompt):
            return icl.LMUnavailable("down") if numbered(prompt) == 90 else "x"

        with pytest.raises(icl.LMUnavailable):
            evaluated(reply, examples=PLANNED, out=tmp_path, concurrency=1)
        page = opened(icl.write_report(tmp_path))
        expect(page.locator(".caveat")).to_contain_text("90 of 200")
        expect(page.locator(".row")).to_have_count(90)

    def test_a_stopped_rerun_keeps_its_failures_and_its_score(self, opened, tmp_path):
        def reply(prompt):
            number = numbered(prompt)
            return icl.LMError("502") if number < 38 else f"A-q{number}." if number < 152 else "x"

        def interrupt(_):
            raise KeyboardInterrupt

        evaluated(reply, examples=PLANNED, out=tmp_path)
        with pytest.raises(KeyboardInterrupt):
            evaluated(interrupt, examples=PLANNED, out=tmp_path)
        page = opened(icl.write_report(tmp_path))
        expect(page.locator("#cards")).to_contain_text("57.0")
        expect(page.locator("#cards")).to_contain_text("38 with errors")
        page.select_option("#show", "error")
        expect(page.locator(".row")).to_have_count(38)

    def test_a_live_run_s_figures_agree_with_its_rows(self, opened, tmp_path):
        under_way, reported = threading.Event(), threading.Event()

        def reply(prompt):
            if (number := numbered(prompt)) == 20:
                under_way.set()
            if number == 199:
                reported.wait(30)
            return f"A-q{number}." if number % 3 else "x"

        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(evaluated, reply, examples=PLANNED, out=tmp_path, concurrency=1)
            under_way.wait(30)
            report = icl.write_report(tmp_path)
            reported.set()
        assert running.result()[0].n == 200
        page = opened(report)
        page.select_option("#show", "right")
        right, _, rows, _ = page.locator("#count").inner_text().split()
        expect(page.locator(".caveat")).to_contain_text(f"{rows} of 200")
        expect(page.locator(".card b").first).to_have_text(f"{100 * int(right) / int(rows):.1f}")

    def test_labels_filter_the_rows_and_the_address_keeps_the_view(self, opened, tmp_path):
        labels = {"one": "Card_lost", "two": "Card_lost", "six": "Card_lost", "ten": "refund"}
        examples = [icl.Example({"question": asked}, label) for asked, label in labels.items()]
        replies = labels | {"two": "refund", "six": "refund"}
        evaluated(replies, returning(Literal["Card_lost", "refund"]), examples, out=tmp_path)
        page = opened(icl.write_report(tmp_path))
        scores = page.locator("#labels tbody tr").first.locator("td")
        expect(scores).to_have_text(["Card_lost", "3", "100.0", "33.3", "50.0"])
        page.locator("#confusion").get_by_text("2", exact=True).click()
        page.reload()
        expect(page.locator(".row > summary")).to_contain_text(["two", "six"])
        expect(page.locator(".row")).to_have_count(2)
        page.click("#clear")
        page.locator("#labels").get_by_text("refund").click()
        page.select_option("#sort", "highest")
        page.reload()
        expect(page.locator(".row > summary")).to_contain_text(["ten", "two", "six"])

    def test_values_are_shown_as_they_are_on_a_phone(self, opened, tmp_path):
        @icl.program
        def numbers(premise: str, hypothesis: str) -> list[int]:
            return [12345678901234567891, 2]

        inputs = {"premise": "ما هي عاصمة مصر؟", "hypothesis": "x" * 90}
        icl.evaluate(numbers, [icl.Example(inputs, [12345678901234567890, 2])], out=tmp_path)
        page = opened(icl.write_report(tmp_path))
        page.set_viewport_size({"width": 360, "height": 700})
        page.click(".row > summary")
        expect(page.locator(".row > summary .field")).to_have_text(
            [
                *(name + value for name, value in inputs.items()),
                "expected[12345678901234567890, 2]",
                "prediction[12345678901234567891, 2]",
            ]
        )
        expect(page.locator(".row .text").first).to_have_css("direction", "rtl")
        overflows = "all => all.filter(e => e.clientWidth && e.scrollWidth > e.clientWidth).length"
        assert page.locator("html, .row *").evaluate_all(overflows) == 0

    def test_a_right_to_left_value_in_a_prompt_keeps_its_direction(self, opened, tmp_path):
        evaluated("x", examples=pairs("ما هي عاصمة مصر!"), out=tmp_path)
        page = opened(icl.write_report(tmp_path))
        page.click(".row > summary")
        expect(page.locator(".turn bdi")).to_have_text(["ما هي عاصمة مصر!"])
        expect(page.locator(".turn bdi")).to_have_css("direction", "rtl")

    def test_a_missed_gold_passage_is_shown_with_its_rank(self, opened, tmp_path):
        gold = {"passages": ["Alien", "Heat", "Shields"]}
        example = icl.Example({"question": "Who made Alien?"}, "Scott", metadata=gold)
        evaluated("Scott", icl.retrieve(films(), k=1)(answer), [example], out=tmp_path)
        page = opened(icl.write_report(tmp_path))
        page.select_option("#show", "missed")
        page.click(".row > summary")
        expect(page.locator(".gold")).to_have_text(
            [
                "Alienfoundrank 1 for “Who made Alien?”",
                "Heatmissedrank 2 for “Who made Alien?”",
                "Shieldsmissedin no query's results",
            ]
        )
        expect(page.get_by_text("Passage 2: Heat").first).to_contain_text("runner-up")

    def test_a_format_1_run_stands_beside_a_new_one(self, opened, tmp_path):
        evaluated(RIGHT | {"two": HTML}, out=tmp_path)
        page = opened(icl.write_report(tmp_path, before=Path(__file__).with_name("run-v1")))
        expect(page.locator("#summary")).to_contain_text("-50.0")
        expect(page.locator(".row")).to_have_count(1)
        page.click(".row > summary")
        expect(page.locator(".sides > div")).to_contain_text(["Question: two", HTML])
        expect(page.locator(".sides > div").first).to_contain_text("replyA-two")
        assert str(tmp_path.parent) not in page.content()

    def test_a_format_1_trace_shows_its_search_its_votes_and_its_prompt(self, opened, tmp_path):
        old = Path(__file__).with_name("run-v1-search")
        page = opened(icl.write_report(old, tmp_path / "old.html"))
        page.click(".row > summary")
        for part in (
            "queryWho made Alien?",
            "Passage 1: Alien",
            "Ridley Scott ×2",
            "Question: Who",
        ):
            expect(page.locator(".sides")).to_contain_text(part)

    def test_a_folder_of_methods_is_plotted_by_score_and_tokens(self, opened, tmp_path):
        evaluated("wrong", out=tmp_path / "bare")
        evaluated(RIGHT, icl.few_shot(pairs("zero"))(ask), out=tmp_path / "shots")
        page = opened(icl.write_report(tmp_path))
        expect(page.locator("#methods tbody tr")).to_contain_text(["1. bare0.0", "2. shots100.0"])
        bare, shots = (point.bounding_box() for point in page.locator("circle").all())
        assert shots["x"] > bare["x"] and shots["y"] < bare["y"]
