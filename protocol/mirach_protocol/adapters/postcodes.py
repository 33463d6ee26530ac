"""Postcodes as `COUNTRY:CODE`. One that was cut short for privacy may lie in an excluded area."""

import re

_COUNTRIES_BY_DIGITS = {
    4: "AT AU BE BG CH CY DK HU LI LU NO NZ PH SI ZA",
    5: "CZ DE EE ES FI FR GR HR ID IT KR LT MX MY PL SE SK TH TR UA US",
    6: "CN IN RO RU SG",
    7: "IL JP PT",
    8: "BR",
}
_DIGITS = {country: digits for digits, listed in _COUNTRIES_BY_DIGITS.items() for country in listed.split()}
# Advertisers list these by their beginnings too: district, sector and unit.
_NESTED = {
    "GB": re.compile(r"([A-Z]{1,2}\d[A-Z\d]?)(?: (\d)| ?(\d)([A-Z]{2}))?"),
    "CA": re.compile(r"([A-Z]\d[A-Z])(?: ?(\d)| ?(\d)([A-Z]\d))?"),
    "NL": re.compile(r"(\d{4})(?: ?([A-Z]{2}))?"),
}
_UNSURE = "?"  # after an area: the user is somewhere in it


def listed_code(country: str, text: str) -> str:
    """As an advertiser means it."""
    if country in _NESTED and (areas := _areas(country, text)):
        return areas[0]
    digits = _digits(country, text)
    return f"{country}:{digits.zfill(_DIGITS[country]) if digits else ' '.join(text.upper().split())}"


def user_codes(country: str, text: str, was_number: bool) -> list[str]:
    """Empty, where a code is malformed or too short to say."""
    if country in _NESTED:
        areas = _areas(country, text)
        return [*areas, areas[0] + _UNSURE] if 0 < len(areas) < _depth(country) else areas
    if country in _DIGITS:
        # A number has lost its leading zeros.
        if not (digits := _digits(country, text)) or (len(digits) < _DIGITS[country] and not was_number):
            return []
    return [listed_code(country, text)]


def with_doubtful(codes: list[str]) -> list[str]:
    """To exclude these, also exclude users who are known only to be in an area around one."""
    around = (
        _areas(country, text)[1:]
        for country, _, text in (code.partition(":") for code in codes)
        if country in _NESTED
    )
    return codes + [area + _UNSURE for areas in around for area in areas]


def _digits(country: str, text: str) -> str | None:
    code = re.sub(r"[ -]", "", re.sub(r"^(\d{5})-?\d{4}$", r"\1", text) if country == "US" else text)
    return code if code.isascii() and code.isdigit() and len(code) <= _DIGITS.get(country, 0) else None


def _areas(country: str, text: str) -> list[str]:
    """The code, and then the larger areas around it."""
    if not (match := _NESTED[country].fullmatch(" ".join(text.upper().split()))):
        return []
    district, *parts = filter(None, match.groups())
    return [f"{country}:{district} {''.join(parts[:depth])}".strip() for depth in range(len(parts), -1, -1)]


def _depth(country: str) -> int:
    return 2 if country == "NL" else 3
