import os
import threading
import time

import pytest

import tachograph
from tachograph import marking
from tests.helpers.command import until
from tests.helpers.marks import join_run, texts


@pytest.fixture
def marks(tmp_path, monkeypatch):
    return join_run(tmp_path, monkeypatch)


def test_a_tight_loop_is_rate_limited(marks):
    start = time.monotonic()
    for step in range(200_000):
        tachograph.mark(step)
    assert 100 <= len(texts(marks)) <= 102 + 10 * (time.monotonic() - start)
    until(lambda: tachograph.mark("later") or "later" in texts(marks))


def test_a_store_that_hangs_holds_up_one_thread_and_not_the_job(marks, monkeypatch):
    answers, asked, real = threading.Event(), [], os.open

    def hanging(path, *arguments, **options):
        if path == str(marks):
            asked.append(path)
            answers.wait(60)
        return real(path, *arguments, **options)

    monkeypatch.setattr(marking, "_WRITE_TIMEOUT_SECONDS", 0.01)
    monkeypatch.setattr(os, "open", hanging)
    for step in range(20):
        tachograph.mark(step)
    answers.set()
    assert until(lambda: texts(marks)) == ["0"] and len(asked) == 1
