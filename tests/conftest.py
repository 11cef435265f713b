import os
import signal
from pathlib import Path

import pytest

# A background job ignores SIGINT, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data sets are not beside this checkout")
    return SHARED_DATA


@pytest.fixture(scope="session")
def vllm_url():
    if not (url := os.environ.get("ICL_TEST_VLLM_URL")):
        pytest.skip("ICL_TEST_VLLM_URL is not set")
    return url
