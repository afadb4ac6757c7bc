import pytest

from tachograph.job.file.loader import load


@pytest.fixture
def read(tmp_path):
    def read(content, command=None):
        path = tmp_path / "job.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(str(path), command)

    return read
