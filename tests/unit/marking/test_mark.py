"""What `tachograph.mark` writes, and what is read back."""

import os
import subprocess
import time

import pytest

import tachograph
from tests.helpers.command import python
from tests.helpers.marks import join_run, texts


@pytest.fixture
def marks(tmp_path, monkeypatch):
    return join_run(tmp_path, monkeypatch)


def test_outside_tacho_it_does_nothing_and_loads_only_itself(tacho):
    code = """
        import os, sys, time
        before = set(sys.modules)
        import tachograph
        tachograph.mark("epoch 3")
        print(*sorted(set(sys.modules) - before - {"__future__"}))
    """
    loaded = subprocess.check_output(python(code), env=tacho.env, cwd=tacho.folder, text=True)
    assert loaded == "tachograph tachograph.marking\n" and not any(tacho.folder.iterdir())


def test_anything_may_be_given(marks):
    class Unprintable:
        def __str__(self):
            raise RuntimeError

    for text in (3, "a\n9.000 forged", "\udcff é", "x" * 10**6, Unprintable(), ""):
        tachograph.mark(text)
    assert texts(marks) == ["3", "a 9.000 forged", "? é", "x" * 200]


def test_a_fuller_file_takes_marks_more_rarely_and_a_full_one_none(marks):
    for size, quiet_seconds, is_taken in (
        (900_000, 1, False),
        (900_000, 600, True),
        (2**20 - 5, 10**6, False),
    ):
        marks.write_bytes(b"\n" * size)
        os.utime(marks, (0, time.time() - quiet_seconds))
        tachograph.mark("epoch")
        assert (marks.stat().st_size > size) == is_taken


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to(path.with_name("other"))])
def test_something_else_in_the_files_place_troubles_neither_side(marks, make):
    marks.with_name("other").write_text("1.000 not the job's to show\n")
    make(marks)
    tachograph.mark("epoch")
    assert texts(marks) == [] and "epoch" not in marks.with_name("other").read_text()


def test_lines_that_are_no_marks_are_passed_over(marks):
    marks.write_bytes(b"2.000 second\nnan x\n1e999 x\n\xff\0\n1.000 first\n3.000 torn")
    assert texts(marks) == ["first", "second"]
