"""An index's Redis URL, as the operator may use it."""

import re
from urllib.parse import parse_qsl, urlencode, urlsplit

from mirach_operator.planning.view import Problem

# The client takes any other option too, such as a file of the operator's pod, or a timeout of years.
_OPTIONS = ("db", "username", "password", "ssl_cert_reqs", "ssl_check_hostname")
_URL = re.compile(
    r"(rediss?://(?:[^/?#\[\]]*@)?)([\w.-]+|\[[\da-fA-F:]+\])((?::\d{1,5})?(?:/\d*)?)(?:\?([^\s#]*))?",
    re.ASCII,
)


def from_afar(url: str, namespace: str, authority: str | None = None) -> str | Problem:
    """A bare host name is a Service of the index's namespace, which is not the operator's."""
    match = _URL.fullmatch(url.strip())
    try:
        if match and urlsplit(match[0]).port != 0:
            lead, host, rest, query = match.groups("")
            if authority and not lead.startswith("rediss:"):
                return Problem("InvalidRedis", "redis.caSecret needs a URL that begins with rediss://")
            is_bare = host != "localhost" and not {".", ":"} & set(host)
            options = {name: value for name, value in parse_qsl(query) if name in _OPTIONS}
            options |= {"ssl_ca_data": authority} if authority else {}
            return f"{lead}{host}{f'.{namespace}.svc' * is_bare}{rest}?{urlencode(options)}".removesuffix("?")
    except ValueError:  # its message could quote the password
        pass
    return Problem("InvalidRedis", "The index's Redis URL is not like redis://[USER:PASSWORD@]HOST:PORT/DB")


def database(url: str) -> str:
    """The same for two URLs that differ only in how they log in."""
    parts = urlsplit(url)
    host = re.sub(r"\.svc(\.cluster\.local\.?)?$", "", parts.hostname or "")
    number = dict(parse_qsl(parts.query)).get("db") or parts.path.strip("/") or 0
    return f"{host}:{parts.port or 6379}/{number}"
