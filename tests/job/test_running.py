"""A job file given to `tacho run`."""

import pytest


@pytest.mark.parametrize("path", ["-", "/dev/stdin"])
def test_a_piped_file_is_relative_to_the_current_folder_and_flags_override_it(tacho, path):
    (tacho.folder / "src").mkdir()
    text = "command: echo $A $B $PWD\nworkdir: src\nenv: {A: 3.10, B: file}"
    done = tacho("run", "-f", path, "--env", "B=flag", input=text)
    assert (done.returncode, done.stdout) == (0, f"3.10 flag {tacho.folder}/src\n"), done.stderr
