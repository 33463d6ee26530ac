from contextlib import ExitStack

import pytest

from tests.streaming.pipeline import Pipeline


@pytest.fixture
def new_pipeline(kafka, tmp_path):
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            Pipeline(kafka, tmp_path, *arguments, **options)
        )


@pytest.fixture
def pipeline(new_pipeline):
    return new_pipeline()
