"""One spelling for each value, so that what one adapter writes is found by what another reads."""

import re

from iso3166 import countries_by_alpha2, countries_by_alpha3

from mirach_protocol.adapters.fields import Fields
from mirach_protocol.errors import shown

EEA = "AT BE BG CY CZ DE DK EE ES FI FR GR HR HU IE IS IT LI LT LU LV MT NL NO PL PT RO SE SI SK".split()
_COUNTRIES = {code: one.alpha2 for code, one in (countries_by_alpha2 | countries_by_alpha3).items()}
_COUNTRIES |= {"UK": "GB"}
_URL = re.compile(r"(?:[a-z]+://|//)?(?:\*?\.)?(?:www\.(?=[^/]+\.))?([^/?#:]+?)\.?(?::\d+)?(?:[/?#].*)?")
_HOST = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")


def country_code(text: str, fields: Fields, name: str) -> str:
    """Two letters, from ISO 3166's two or three."""
    if (code := _COUNTRIES.get(text.upper())) is None:
        raise fields.error(name, f"expected an ISO 3166 country code, such as US or USA, got {shown(text)}")
    return code


def postcode(country: str, text: str) -> str:
    code = " ".join(text.upper().split())
    if country == "US" and re.fullmatch(r"\d{4,5}(-\d{4})?|\d{9}", code):
        code = code.partition("-")[0][:5].zfill(5)  # sent as a number, it has lost its leading zero
    elif country in ("GB", "CA") and re.fullmatch(r"\w{2,4}\d[A-Z]\w", code):
        code = f"{code[:-3]} {code[-3:]}"
    return f"{country}:{code}"


def postcode_and_areas(country: str, text: str) -> list[str]:
    """Advertisers list British and Canadian postcodes by their beginnings."""
    code = postcode(country, text)
    if country == "US" and not re.fullmatch(r"US:\d{5}", code):
        return []  # cut short for privacy, so it may lie in an excluded area
    district, space, rest = code.partition(" ")
    return [code, f"{district} {rest[0]}", district] if space and country in ("GB", "CA") else [code]


def version_number(text: str) -> int | None:
    """17.4.1 is 1704."""
    match = re.match(r"(\d{1,6})(?:[._](\d{1,6}))?", text, re.ASCII)
    return int(match[1]) * 100 + min(int(match[2] or 0), 99) if match else None


def domain(text: str) -> str | None:
    """In lower case and ASCII, without `www.` or the rest of a URL."""
    match = _URL.fullmatch(text[:2000].lower())
    try:
        host = match[1].encode("idna").decode() if match else ""
    except UnicodeError:
        return None
    return host if len(host) < 254 and _HOST.fullmatch(host) else None


def domains(fields: Fields, name: str) -> list[str]:
    hosts = []
    for text in fields.texts(name):
        if (host := domain(text)) is None:
            raise fields.error(name, f"expected a domain, such as example.com, got {shown(text)}")
        hosts.append(host)
    return hosts


def suffixes(host: str) -> list[str]:
    parts = host.split(".")
    return [".".join(parts[at:]) for at in range(len(parts))]


def app_ids(fields: Fields, name: str) -> list[str]:
    """Apple's come with and without their `id`."""
    return [re.sub(r"^id(?=\d+$)", "", text) for text in fields.lowered(name)]


def language_tags(fields: Fields, *names: str) -> list[str]:
    return [text.replace("_", "-") for name in names for text in fields.lowered(name)]


def languages_and_families(fields: Fields) -> list[str]:
    """`pt-BR` is also `pt`."""
    tags = [tag.split("-", 8) for tag in language_tags(fields, "language", "langb")]
    return ["-".join(parts[:end]) for parts in tags for end in range(len(parts), 0, -1)]
