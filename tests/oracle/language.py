"""A slow, direct reading of the targeting language, without escapes."""

import functools
import math
import re

TOKEN = re.compile(r"""\s*('[^']*'|"[^"]*"|\.\.|[+-]?\d+\.\d+(?:e[+-]?\d+)?|[+-]?\w+|\S)""", re.ASCII)
METRES = {"m": 1, "km": 1000, "mi": 1609.344}


class Parser:
    def __init__(self, text, types):
        self.tokens, self.types, self.names = [*TOKEN.findall(text)[::-1]], types, set()

    def sees(self, *words):
        return [token.lower() for token in self.tokens[: -len(words) - 1 : -1]] == list(words)

    def takes(self, *words):
        found = self.sees(*words)
        del self.tokens[len(self.tokens) - found * len(words) :]
        return found

    def expect(self, word):
        if not self.takes(word):
            raise ValueError(f"expected {word}")

    def joined(self, word, combine, part):
        parts = [part()]
        while self.takes(word):
            parts.append(part())
        return lambda facts: combine(each(facts) for each in parts)

    def expression(self):
        return self.joined("or", any, lambda: self.joined("and", all, self.operand))

    def operand(self):
        first = self.tokens[-1].lower() if self.tokens else ""
        is_name = any(self.sees(first, *no, verb, "[") for no in ((), ("not",)) for verb in ("in", "within"))
        if not is_name and self.takes("not"):
            inner = self.operand()
            return lambda facts: not inner(facts)
        if self.takes("("):
            inner = self.expression()
            self.expect(")")
            return inner
        if not is_name and (self.takes("true") or self.takes("false")):
            return lambda facts: first == "true"
        if self.takes("exists", "("):
            name = self.name()
            self.expect(")")
            return lambda facts: bool(facts.get(name))
        name, negated = self.name(), self.takes("not")
        self.expect("within" if self.types[name] == "geo" else "in")
        self.expect("[")
        covers = self.circle() if self.types[name] == "geo" else self.values(self.types[name])
        return lambda facts: any(map(covers, facts.get(name, ()))) != negated

    def string(self):
        token = self.tokens.pop()
        if not re.fullmatch(r"""\w+|'.*'|".*\"""", token, re.DOTALL | re.ASCII):
            raise ValueError(f"not a string: {token}")
        return token[1:-1] if token[0] in "'\"" else token

    def name(self):
        self.names.add(name := self.string())
        self.types[name]
        return name

    def integer(self):
        token = self.tokens.pop()
        if (
            not re.fullmatch(r"""(['"]?)[+-]?\d+\1""", token)
            or not -(2**63) <= int(token.strip("'\"")) < 2**63
        ):
            raise ValueError(f"not an integer: {token}")
        return int(token.strip("'\""))

    def span(self):
        low = high = -math.inf if self.sees("..") else self.integer()
        if self.takes(".."):
            high = math.inf if self.sees(",") or self.sees("]") else self.integer()
        if low > high:
            raise ValueError("empty range")
        return low, high

    def values(self, kind):
        values = []
        while not self.takes("]"):
            if values:
                self.expect(",")
            values.append(self.string() if kind == "string" else self.span())
        if kind == "string":
            return set(values).__contains__
        return lambda value: any(low <= value <= high for low, high in values)

    def circle(self):
        inside = ""
        while not self.takes("]"):
            inside += self.tokens.pop()
        lat, lon, radius, unit = re.fullmatch(r"(.*),(.*),(.*?)(km|mi|m)", inside.lower()).groups()
        return lambda point: haversine_m(float(lat), float(lon), **point) <= float(radius) * METRES[unit]


def haversine_m(from_lat, from_lon, lat, lon):
    a, b, across = math.radians(from_lat), math.radians(lat), math.radians(lon - from_lon)
    half = math.sin((b - a) / 2) ** 2 + math.cos(a) * math.cos(b) * math.sin(across / 2) ** 2
    return 2 * 6_371_008.8 * math.asin(min(1, math.sqrt(half)))


@functools.lru_cache(maxsize=50_000)
def parse(text, types):
    """(a function from facts to whether the text holds, the names that it mentions)."""
    parser = Parser(text, dict(types))
    holds = parser.expression()
    if parser.tokens:
        raise ValueError("text after the end")
    return holds, parser.names
