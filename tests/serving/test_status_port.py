import http.client
import json

from tests.services.process import HOST, free_ports, wait_until
from tests.serving.commands import ADS, Command


def get(port, path):
    connection = http.client.HTTPConnection(HOST, port, timeout=10)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, json.loads(response.read())
    except ConnectionError:
        return None, None
    finally:
        connection.close()


def test_probes_and_stats_are_answered_over_plain_http():
    node_port, router_port = free_ports(2)
    with (
        Command("serve", f"--status-port={node_port}") as node,
        Command("router", f"--shard={node.address}", f"--status-port={router_port}"),
    ):
        wait_until(lambda: get(router_port, "/ready")[0] == 200)
        own, routed = (get(port, "/status")[1] for port in (node_port, router_port))
        assert (own["ads"], own["names"], routed["ads"]) == (len(ADS), 2, len(ADS))
        node.kill()
        wait_until(lambda: get(router_port, "/ready")[0] == 503)
        assert [get(router_port, path)[0] for path in ("/live", "/")] == [200, 404]
