"""The console in a real browser, and what its server refuses."""

import json
from http.client import HTTPConnection

import pytest
from playwright.sync_api import expect

from mirach_node.console.server import MAX_BODY_BYTES, Console
from tests.services.chromium import chromium
from tests.services.process import HOST, required
from tests.serving.cluster import REQUEST, StatedFeed, small_index

LARGE_ID = 2**53 + 1
MARKUP = "<img src=x onerror=alert(1)>"
JSON = {"Content-Type": "application/json"}


@pytest.fixture
def console(cluster):
    index = small_index()
    index.apply([{"id": LARGE_ID, "targeting": "country in [US]", "embedding": [1, 0]}])
    index.apply([{"id": 9, "targeting": f"country in ['{MARKUP}']", "embedding": [1, 0]}])
    server = cluster.node(index, StatedFeed(1.5))
    cluster.client(server).search_many([REQUEST] * 10)
    return cluster.enter_context(Console(server.node, server.meters, HOST, 0))


def test_finding_out_why_an_ad_does_not_serve(console, caplog):
    caplog.set_level("DEBUG", "mirach")
    with required(), chromium() as browser:
        page, asked, errors = browser.new_page(), [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", errors.append)
        page.goto(console.url)
        expect(page.locator("#state")).to_have_text("ready")
        expect(page.locator("#staleness b")).to_have_text("1.5 s")
        expect(page.locator("#request")).not_to_have_value("")
        page.get_by_role("button", name="Search").click()
        expect(page.locator(".ranking")).to_contain_text("No ad serves")

        request = REQUEST | {
            "attributes": {"country": ["US", "private"]},
            "experts": {"values": [[1, 0]] * 2},
        }
        page.fill("#request", json.dumps(request))
        page.keyboard.press("Control+Enter")
        expect(page.locator(".ranking button")).to_have_text([str(LARGE_ID), "3", "2"])
        expect(page.locator(".funnel td:last-child")).to_have_text(["5", "5", "5", "4", "4", "4", "4", "3"])
        expect(page.locator(".experts td:nth-child(3)")).to_have_text(["50.0%"] * 2)
        page.get_by_role("button", name="2", exact=True).click()
        expect(page.locator(".verdict")).to_contain_text("served at rank 3")

        page.fill("#request", json.dumps(request | {"paths": {MARKUP: {}}}))
        page.fill("#ad", "9")
        page.keyboard.press("Enter")
        expect(page.locator(".verdict code")).to_contain_text(MARKUP)
        expect(page.locator("h3")).to_contain_text(MARKUP)
        assert page.locator("img").count() == 0

        page.fill("#request", '{"k": 1,}')
        page.get_by_role("button", name="Search").click()
        expect(page.get_by_role("alert")).to_contain_text("not JSON")
    assert (errors, [url for url in asked if not url.startswith(console.url)]) == ([], [])
    assert "private" not in str([vars(record) for record in caplog.records])


def fetch(console, path, headers, body=None):
    connection = HTTPConnection(*console.server_address, timeout=10)
    connection.request("GET" if body is None else "POST", path, body, headers)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def test_live_figures(console):
    status = json.loads(fetch(console, "/status", {})[1])
    assert (status["rate"], status["failure_rate"], status["ads"], status["staleness_s"]) == (2, 0, 5, 1.5)
    assert 0 < status["p50_ms"] <= status["p99_ms"]


def test_other_names_and_sites_are_refused(console):
    body, port = json.dumps({"request": json.dumps(REQUEST), "ad_id": ""}), console.server_address[1]
    for headers, expected in (
        (JSON, 200),
        (JSON | {"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"}, 200),
        (JSON | {"Host": f"[::1]:{port}"}, 200),
        (JSON | {"Host": f"rebound.example:{port}", "Origin": f"http://rebound.example:{port}"}, 403),
        (JSON | {"Host": "127.0.0.1.example"}, 403),
        (JSON | {"Origin": "http://other.example"}, 403),
        (JSON | {"Origin": "null"}, 403),
        (JSON | {"Sec-Fetch-Site": "same-site"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        (JSON | {"Content-Length": str(MAX_BODY_BYTES + 1)}, 413),
    ):
        assert fetch(console, "/trial", headers, body)[0] == expected, headers
    assert [fetch(console, path, {"Sec-Fetch-Site": "cross-site"})[0] for path in ("/", "/status")] == [
        200,
        403,
    ]
    assert [fetch(console, path, {"Host": "rebound.example"})[0] for path in ("/", "/schema")] == [403, 403]
    assert fetch(console, "/../server.py", {})[0] == 404
    assert [
        fetch(console, "/trial", JSON, bad)[0] for bad in (b"\xff", "[]", '{"request": "[]", "ad_id": ""}')
    ] == [400] * 3
