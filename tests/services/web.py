"""HTTP to services on loopback, whatever proxy the environment names."""

import json
from urllib.request import ProxyHandler, build_opener

_opener = build_opener(ProxyHandler({}))


def read_json(url):
    with _opener.open(url, timeout=10) as response:
        return json.load(response)


def is_answering(url):
    try:
        _opener.open(url, timeout=10).close()
    except OSError:
        return False
    return True
