"""The Kubernetes API as plain dictionaries. Resources go by their plurals, such as `pods`."""

import json
from urllib.parse import urlencode

import urllib3

_DISCOVERY = {"Accept": "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"}


class Refused(RuntimeError):
    """What the API server, kubectl or helm said. `code` is the HTTP status, where one is known."""

    def __init__(self, message, code=None):
        super().__init__(message)
        self.code = code


class Api:
    def __init__(self, url, authority, token):
        self._headers = {"Authorization": f"Bearer {token}"}
        self._pool = urllib3.connection_from_url(url, ca_certs=str(authority), maxsize=32, retries=False)
        self._prefixes = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._pool.close()

    def get(self, plural, name, namespace=None):
        """None if there is no such object."""
        return self._unless_absent("GET", self.path(plural, name, namespace))

    def list(self, plural, namespace=None, selector=""):
        """Of every namespace by default. `selector` is one of labels, as `kubectl get -l` takes."""
        query = urlencode({"labelSelector": selector})
        return self.call("GET", f"{self.path(plural, None, namespace)}?{query}")["items"]

    def create(self, plural, body, namespace=None):
        return self.call("POST", self.path(plural, None, namespace), body)

    def patch(self, plural, name, body, namespace=None, kind="merge"):
        """`name` may end in a subresource, as in `web/status`."""
        return self.call("PATCH", self.path(plural, name, namespace), body, f"application/{kind}-patch+json")

    def delete(self, plural, name, namespace=None, **options):
        return self._unless_absent("DELETE", self.path(plural, name, namespace), options)

    def watch(self, plural, after):
        """A response with an event on each line. After the version "0", it begins with all there is."""
        path = f"{self.path(plural)}?watch=1&resourceVersion={after}"
        return self.request("GET", path, preload_content=False, timeout=None)

    def path(self, plural, name=None, namespace=None):
        if plural not in self._prefixes:
            self.discover()
        parts = [self._prefixes[plural], namespace and f"namespaces/{namespace}", plural, name]
        return "/".join(filter(None, parts))

    def discover(self):
        """The plurals that kubectl and the controllers would find now."""
        for root in ("/api", "/apis"):
            for group in self._pool.request("GET", root, headers=self._headers | _DISCOVERY).json()["items"]:
                for version in group["versions"]:
                    prefix = "/".join(filter(None, [root, group["metadata"].get("name"), version["version"]]))
                    for resource in version.get("resources", ()):
                        self._prefixes.setdefault(resource["resource"], prefix)
        return self._prefixes.keys()

    def call(self, method, path, body=None, content_type="application/json"):
        return self.request(method, path, body, content_type).json()

    def request(self, method, path, body=None, content_type="application/json", timeout=60, **options):
        headers = self._headers | {"Content-Type": content_type}
        text = None if body is None else json.dumps(body)
        response = self._pool.urlopen(method, path, text, headers, timeout=timeout, **options)
        if response.status >= 400:
            raise Refused(f"{method} {path}: {response.data.decode()}", response.status)
        return response

    def _unless_absent(self, *request):
        try:
            return self.call(*request)
        except Refused as error:
            if error.code != 404:
                raise
        return None
