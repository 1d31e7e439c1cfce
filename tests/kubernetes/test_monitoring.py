"""A real Prometheus scrapes a real server."""

import json
import math
import threading
import urllib.parse
import urllib.request

import pytest
from cluster import DEPLOY, free_port, start_logged
from processes import Server, wait_until

import batchwire as bw

DASHBOARD = json.loads((DEPLOY / "monitoring/dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    """Gives what Prometheus' API answers, while batches flow."""

    def get(path, **query):
        url = f"http://{address}/api/v1/{path}?{urllib.parse.urlencode(query)}"
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as answer:
                return json.load(answer)["data"]
        except OSError:
            return None

    def work():
        while not stopped.wait(0.1):
            list(client.batches([[1], [1, 2], [1]], bw.Spec(bw.Pad(), 2)))
            with pytest.raises(bw.Error, match="--max-batch"):
                list(client.batches([[1]], bw.Spec(bw.Pad(size=2**36), 1)))

    directory = tmp_path_factory.mktemp("prometheus")
    address, metrics = (f"127.0.0.1:{free_port()}" for _ in range(2))
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [str(DEPLOY / "monitoring/alerts.yaml")],
        "scrape_configs": [{"job_name": "batchwire", "static_configs": [{"targets": [metrics]}]}],
    }
    (directory / "config").write_text(json.dumps(config))
    command = f"""prometheus --config.file={directory}/config --web.listen-address={address}
        --storage.tsdb.path={directory}/data"""
    server = Server("--listen=127.0.0.1:0", f"--metrics={metrics}")
    client, stopped = bw.Client(server.address), threading.Event()
    worker = threading.Thread(target=work)
    with start_logged(command.split(), directory / "log") as prometheus:
        try:
            worker.start()
            enough = "count_over_time(batchwire_streams[1m]) > 4"
            wait_until(lambda: (get("query", query=enough) or {}).get("result"), pause=0.3)
            yield get
        finally:
            stopped.set()
            worker.join()
            prometheus.kill()
            server.end()


@pytest.mark.parametrize("query", QUERIES, ids=range(len(QUERIES)))
def test_dashboards_query_returns_data(ask, query):
    query = query.replace("$instance", ".*").replace("$__rate_interval", "1m")
    results = ask("query", query=query)["result"]
    assert results
    assert all(math.isfinite(float(result["value"][1])) for result in results)


def test_only_the_alert_for_what_happened_fires(ask):
    wait_until(lambda: ask("alerts")["alerts"], pause=0.3)
    (group,) = ask("rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    assert [rule["name"] for rule in group["rules"] if rule["state"] != "inactive"] == [
        "BatchwireLimitReached"
    ]
