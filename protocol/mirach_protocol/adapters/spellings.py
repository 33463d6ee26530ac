"""One spelling for each value, so that what one adapter writes is found by what another reads."""

import re

import pycountry

from mirach_protocol.adapters.fields import Fields
from mirach_protocol.errors import shown

EEA = "AT BE BG CY CZ DE DK EE ES FI FR GR HR HU IE IS IT LI LT LU LV MT NL NO PL PT RO SE SI SK".split()
_COUNTRIES = {code: one.alpha_2 for one in pycountry.countries for code in (one.alpha_2, one.alpha_3)}
_COUNTRIES |= {"UK": "GB", "XK": "XK", "XKX": "XK"}  # in use, though not in the standard
_URL = re.compile(r"(?:[a-z]+://|//)?(?:\*?\.)?(?:www\.(?=[^/]+\.))?([^/?#:]+?)\.?(?::\d+)?(?:[/?#].*)?")
_HOST = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")


def country_code(text: str, fields: Fields, name: str) -> str:
    """Two letters, from ISO 3166's two or three."""
    if (code := _COUNTRIES.get(text.upper())) is None:
        raise fields.error(name, f"expected an ISO 3166 country code, such as US or USA, got {shown(text)}")
    return code


def region_code(country: str, text: str) -> str | None:
    """ISO 3166-2. A region's name, or a code of another system, would slip past an exclusion of this one."""
    code = f"{country}-{text.upper().rpartition('-')[2]}"
    return code if pycountry.subdivisions.get(code=code) else None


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
