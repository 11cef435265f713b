import json
import traceback

import pytest
from pydantic import BaseModel, SecretStr

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from tests.helpers import prompt_of, run

SECRET = 'hunter2 "é"\nPassword: swordfish'


class Login(BaseModel):
    user: str
    password: SecretStr


@icl.step
def strength(password: SecretStr) -> int: ...


def leaks(value):
    text = value if isinstance(value, str) else json.dumps(value)
    return "hunter2" in text or "swordfish" in text


@pytest.mark.parametrize("given", [SecretStr(SECRET), SECRET], ids=["wrapped", "plain"])
def test_the_model_reads_a_secret_and_the_trace_does_not_hold_it(given):
    replies = [f"{SECRET} is long.\nAnswer: 4"]
    result, lm = run(icl.chain_of_thought()(strength), replies, given)
    assert 'Password: hunter2 "é"\n  Password: swordfish' in lm.prompts[0]
    assert (result.value, result.rationale) == (4, "********** is long.")
    assert not leaks(result.trace.to_json())
    assert not leaks(repr(result.trace.last_step.exchanges))


def test_a_reply_that_is_cut_inside_a_secret_does_not_leave_its_start():
    cut = icl.Completion("The key is: hunter2", cut=True)
    with icl.using(FakeLM(cut)), pytest.raises(icl.ParseError) as raised:
        strength(SecretStr("hunter2xyz"))
    assert "The key is: **********" in str(raised.value)
    assert not leaks(raised.value.trace.to_json())


def test_a_secret_within_a_record_is_treated_alike():
    @icl.step
    def check(login: Login) -> str: ...

    result, lm = run(check, "Change hunter2 now.", Login(user="bo", password="hunter2"))
    assert '{"user":"bo","password":"hunter2"}' in lm.prompts[0]
    assert result.value == "Change hunter2 now."
    assert not leaks(result.trace.to_json())


@pytest.mark.parametrize("reply", ["x" * 190 + SECRET, icl.LMError(f"400: bad prompt {SECRET!r}")])
def test_no_error_holds_a_secret(reply):
    with icl.using(FakeLM(reply)), pytest.raises(icl.Error) as caught:
        strength(SecretStr(SECRET))
    assert not leaks("".join(traceback.format_exception(caught.value)))
    assert not leaks(caught.value.trace.to_json())


def test_a_bad_example_s_error_does_not_print_its_secret():
    example = icl.Example({"password": SECRET}, "weak")
    with pytest.raises(icl.DefinitionError, match="single number") as caught:
        icl.few_shot([example])(strength)
    assert not leaks("".join(traceback.format_exception(caught.value)))


def test_a_demonstration_s_secret_reaches_neither_another_call_nor_a_file(tmp_path):
    with icl.using(FakeLM("4")):
        tuned = icl.bootstrap(strength, [icl.Example({"password": SecretStr(SECRET)}, 4)])
    tuned.save(tmp_path / "saved.json")
    assert not leaks((tmp_path / "saved.json").read_text())
    prompt = str(prompt_of(tuned, SecretStr("other")))
    assert ("Password: **********" in prompt, leaks(prompt)) == (True, False)
