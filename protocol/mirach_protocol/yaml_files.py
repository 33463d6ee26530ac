"""The YAML files that people write: the spec, and a router's routes."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import yaml

from mirach_protocol.errors import InvalidInput, InvalidSpec

Parsed = TypeVar("Parsed")


class _Loader(yaml.SafeLoader):
    """Keeps every key as written, so that a name such as `on` or `2024` is text, and refuses repeats."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{key.value!r} is given twice", key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


def read_yaml(path: str | PathLike[str], what: str, parse: Callable[[Any], Parsed]) -> Parsed:
    """Parses the file's one document. Any fault in it is an InvalidSpec that names the file."""
    try:
        documents = [document for document in yaml.load_all(Path(path).read_bytes(), _Loader) if document]
        if len(documents) != 1:
            raise InvalidInput(f"expected one {what}, found {len(documents)} YAML documents")
        return parse(documents[0])
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InvalidSpec(f"{path}{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InvalidSpec(f"{path}: {error}") from None
