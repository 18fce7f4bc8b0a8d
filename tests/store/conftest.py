import os

import pytest


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    """Only a power cut could tell, and these tests write thousands of small files.

    The command's tests, and the processes that these start, use the real `fsync`.
    """
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
