import threading

import pytest


@pytest.fixture(autouse=True)
def _no_worker_is_left():
    yield
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("fastbatch-")]
