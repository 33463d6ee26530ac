"""What can be wrong with an expression. Compiled code returns `fault(code, at)` in place of a position."""

from mirach_protocol.jit import inner
from mirach_protocol.limits import MAX_EXPRESSION_BYTES, MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_VALUES

MESSAGES: list[str] = []


def _code(message: str) -> int:
    MESSAGES.append(message)
    return len(MESSAGES) - 1


UNPREPARED = _code("holds an escape or a character that `escapes` has to look at first")
UNKNOWN_NAME = _code("{unknown}")
TOO_LONG = _code(f"too long; the limit is {MAX_EXPRESSION_BYTES >> 20} MiB")
TOO_DEEP = _code(f"nested too deeply; the limit is {MAX_EXPRESSION_DEPTH} levels")
TOO_MANY = _code(f"too many values; the limit is {MAX_EXPRESSION_VALUES:,}")
OPEN_QUOTE = _code("this quote is never closed")
NO_CONDITION = _code("expected a condition, such as `country in [US]` or `true`, found {found}")
NO_OPERATOR = _code(
    "expected 'in [', 'not in [' or 'within [' after the name, found {found}"
    " (a name with other characters than letters, digits and _ needs quotes)"
)
NO_NAME = _code("expected a name, found {found}")
NO_CONNECTIVE = _code("expected 'and', 'or' or the end, found {found}")
NO_CLOSE = _code("expected 'and', 'or' or ')', found {found}")
NO_PARENTHESIS = _code("expected ')', found {found}")
NO_VALUE = _code("expected a value, found {found} (other characters than letters, digits and _ need quotes)")
NO_COMMA = _code(
    "expected ',' or ']', found {found} (other characters than letters, digits and _ need quotes)"
)
NO_INTEGER = _code("expected an integer or a range for this integer {noun}, found {found}")
HUGE_INTEGER = _code("this integer does not fit in 64 bits")
EMPTY_RANGE = _code("the low end of this range is above its high end")
STRING_RANGE = _code("a range needs an integer {noun}, and this one is a string")
NOT_GEO = _code("'within' needs a geo {noun}")
GEO_LIST = _code("a geo {noun} takes 'within [LATITUDE, LONGITUDE, 25km]', not 'in'")
NO_CIRCLE = _code("expected a circle such as [40.71, -74.01, 25km], found {found}")
NO_UNIT = _code("expected the radius's unit, m, km or mi, found {found}")
OFF_EARTH = _code("a latitude is within ±90, a longitude within ±180, and a radius is not negative")


@inner
def fault(code: int, at: int) -> int:
    return -1 - (at << 8 | code)


def code_and_offset(result: int) -> tuple[int, int]:
    return (-1 - result) & 0xFF, (-1 - result) >> 8
