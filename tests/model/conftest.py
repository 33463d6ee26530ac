import pytest
import torch
from click.testing import CliRunner

from mirach.cli import main


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """Small networks run slower on several threads, above all beside another worker."""
    torch.set_num_threads(1)


@pytest.fixture
def mirach(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(main, line, catch_exceptions=False)
