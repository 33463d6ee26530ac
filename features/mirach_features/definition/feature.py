"""A named definition, compiled on demand so that whatever goes wrong in it is its own fault alone."""

import inspect
import sys
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Generic, TypeVar, overload

from mirach_features.definition.compiler import compile_expression
from mirach_features.definition.config import Config, parse_config
from mirach_features.definition.expressions import Expression
from mirach_protocol.errors import InvalidInput

Result = TypeVar("Result", bound=Expression)
collected: ContextVar[list["Feature"] | None] = ContextVar("collected", default=None)


class Feature(Generic[Result]):
    """Calling it gives its expression, for other features to build on."""

    def __init__(self, name: str, build: Callable[[], Result], description: str, place: str) -> None:
        self.name, self.description, self.place = name, description, place
        self._build = build

    def __call__(self) -> Result:
        return self._build()

    def __repr__(self) -> str:
        return f"<feature {self.name}>"

    def compile(self) -> Config:
        try:
            return compile_expression(self.name, self._build(), self.description)
        except InvalidInput:
            raise
        except (Exception, SystemExit) as error:
            raise InvalidInput(exception_text(error)) from error


Definition = Feature | Config | dict[str, Any]


@overload
def feature(function: Callable[[], Result], /) -> Feature[Result]: ...
@overload
def feature(name: str, value: Result | Callable[[], Result], /, description: str = "") -> Feature[Result]: ...
def feature(first: Any, value: Any = None, /, description: str = "") -> Feature:
    """`@feature` on a function without arguments, or `feature(name, expression)`."""
    caller = sys._getframe(1)
    place = f"{caller.f_code.co_filename}:{caller.f_lineno}"
    if callable(first):
        made = Feature(first.__name__, first, inspect.getdoc(first) or "", place)
    else:
        made = Feature(first, value if callable(value) else lambda: value, description, place)
    if (features := collected.get()) is not None:
        features.append(made)
    return made


def config_of(definition: Definition) -> Config:
    return definition.compile() if isinstance(definition, Feature) else parse_config(definition)


def exception_text(error: BaseException) -> str:
    return (
        str(error) if isinstance(error, InvalidInput) else traceback.format_exception_only(error)[-1].strip()
    )
