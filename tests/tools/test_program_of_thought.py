from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from tests.helpers import prompt_of, returning, run


def solver(kind=int, retries=0, **limits):
    return icl.program_of_thought(**limits)(returning(kind, retries=retries))


def test_the_result_of_the_code_is_the_typed_answer(capfd):
    code = "print('working')\nanswer = len(question) * 4 / 2\n"
    result, lm = run(solver(), f"Here it is:\n```python\n{code}```\nDone.", "abc")
    assert (result.value, type(result.value), result.rationale) == (6, int, code)
    assert "question = 'abc'" in lm.prompts[0]
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("answer = len(open('/etc/hostname').read())", "PermissionError|not (supported|impl)"),
        ("import os\nanswer = len(os.environ)", "environ"),
        ("import socket\nanswer = 1", "socket"),
        ("import subprocess\nanswer = 1", "subprocess"),
        ("while True:\n    pass", "(?i)time"),
        ("import time\ntime.sleep(9)\nanswer = 1", "(?i)time|sleep"),
        ("answer = len('x' * 10**9)", "(?i)memory"),
        ("answer = (", "(?i)syntax|expected|EOF"),
        ("result = 1", "answer"),
        ("answer = 1.5", "integer"),
    ],
)
def test_code_that_reaches_out_or_runs_away_fails_with_the_cause(code, cause):
    with pytest.raises(icl.ParseError, match=cause):
        run(solver(seconds=0.5, megabytes=16), code)


def test_the_model_is_shown_its_error_and_only_working_code_is_a_demonstration():
    step = solver(retries=1)
    with icl.using(lm := FakeLM(["answer = 1 / 0", "answer = 7"])):
        compiled = icl.bootstrap(step, [icl.Example({"question": "Seven?"}, 7)])
    assert "division by zero" in lm.prompts[1]
    assert [p for p, state in compiled.learned().items() if state.traced] == [
        "/program_of_thought/fix_code"
    ]
    with icl.using(FakeLM("answer = 3 + 4")):
        compiled = icl.bootstrap(step, [icl.Example({"question": "Seven?"}, 7)])
    assert "answer = 3 + 4" in str(prompt_of(compiled, "Eight?"))


def test_a_sample_that_crashes_loses_only_its_vote():
    result, _ = run(icl.self_consistency(3)(solver()), ["answer = 2", "1 / 0", "answer = 1 + 1"])
    assert result.votes == {2: 2}


def test_the_steps_own_model_writes_the_code():
    assert icl.program_of_thought()(returning(int, lm=FakeLM("answer = 5")))("Five?") == 5


def test_numbers_and_dates_reach_the_code_with_their_types():
    class Loan(BaseModel):
        rates: list[Decimal]
        due: date

    @icl.program_of_thought()
    @icl.step
    def fine(loan: Loan, today: date) -> Decimal: ...

    code = "answer = loan['rates'][0] * (today - loan['due']).days"
    loan = Loan(rates=[Decimal(15)], due=date(2030, 1, 1))
    assert run(fine, code, loan, date(2030, 1, 4))[0].value == 45
