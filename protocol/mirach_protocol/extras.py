"""Which of Mirach's extras installs each optional package."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_EXTRA_BY_PACKAGE = {
    "aiohttp": "operator",
    "confluent_kafka": "kafka",
    "hiredis": "redis",
    "jinja2": "model",
    "kopf": "operator",
    "kubernetes": "operator",
    "matplotlib": "model",
    "redis": "redis",
    "safetensors": "model",
    "sentence_transformers": "text",
    "torch": "model",
}


def install_command(extra: str) -> str:
    """It names this interpreter, whose pip keeps the installed Mirach, wherever that came from."""
    return f"{shlex.quote(sys.executable)} -m pip install 'mirach[{extra}]'"


def install_advice(error: ModuleNotFoundError) -> str | None:
    """None for a package that no extra brings."""
    package = (error.name or "").partition(".")[0]
    extra = _EXTRA_BY_PACKAGE.get(package)
    return extra and f"this needs {package}; run: {install_command(extra)}"


@contextmanager
def naming_extras() -> Iterator[None]:
    """An import that fails inside says how to install what it lacks."""
    try:
        yield
    except ModuleNotFoundError as error:
        error.msg = install_advice(error) or error.msg
        raise
