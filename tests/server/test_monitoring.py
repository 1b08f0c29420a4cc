"""The metrics, rules and Grafana's panels, on a real Prometheus; and the server's own log."""

import json
import math
import re
import subprocess
import urllib.parse
import urllib.request

import pytest
import yaml

from ..support.processes import Deployment
from ..support.programs import ROOT, program, require
from ..support.waiting import free_port, listens, until

pytestmark = pytest.mark.services

PROMETHEUS = ROOT / "deploy/prometheus"


def promtool(*arguments, **options):
    require("promtool")
    done = subprocess.run(["promtool", *arguments], capture_output=True, cwd=PROMETHEUS, **options)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("busy")) as cluster:
        cluster.start_server("--log-json").start_worker("--log-json", cores=2, name="w")
        for number in range(120):
            cluster.user(f"user{number}").submit({"command": "sleep 0.1", "count": 100})
        yield cluster


def test_the_rules_pass_their_tests_and_each_has_one_and_advice():
    promtool("check", "config", "prometheus.yml")
    promtool("test", "rules", "rules.test.yml")
    rules, cases = ((PROMETHEUS / name).read_text() for name in ("rules.yml", "rules.test.yml"))
    advice = (ROOT / "docs/cluster/monitoring.md").read_text()
    names = re.findall(r"(?:alert|record): (\S+)", rules)
    assert [name for name in names if name not in cases or name not in advice] == []


def test_the_metrics_are_clean_documented_and_bounded(busy):
    metrics = busy.admin.send("GET", "//metrics").body
    promtool("check", "metrics", input=metrics)
    manual = (ROOT / "docs/cluster/monitoring.md").read_text()
    names = re.findall(r"# TYPE (fairq_\w+)", metrics.decode())
    assert [name for name in names if f"`{name}`" not in manual] == []
    users = set(re.findall(r'fairq_user_cores{.*user="(.*)"}', metrics.decode()))
    assert (len(users), "(others)" in users) == (101, True)


def test_every_panel_has_data(busy, tmp_path):
    require("prometheus")
    config = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(PROMETHEUS / name) for name in config["rule_files"]]
    config["scrape_configs"][0] |= {"scheme": "http", "tls_config": {}}
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{busy.port}"]}]
    (file := tmp_path / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{(port := free_port())}"
    flags = (f"--config.file={file}", f"--storage.tsdb.path={tmp_path}/data")
    prometheus = busy.spawn(program("prometheus"), *flags, f"--web.listen-address={address}")
    until(lambda: listens(port) and "ready to receive" in prometheus.output.read_text())

    def has_data(expression):
        query = expression.replace("$pool", "default").replace("$__rate_interval", "1m")
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
        with urllib.request.urlopen(url) as answer:
            found = json.load(answer)["data"]["result"]
        return any(math.isfinite(float(series["value"][1])) for series in found)

    boards = [
        json.loads(f.read_text()) for f in (ROOT / "deploy/grafana/dashboards").glob("*.json")
    ]
    queries = [t["expr"] for board in boards for panel in board["panels"] for t in panel["targets"]]
    assert len(boards) == 2
    until(lambda: has_data("pool_state:fairq_jobs_finished:rate5m > 0"))
    assert [query for query in queries if not has_data(query)] == []


def test_logs_are_json_with_ids_and_no_line_for_each_job(busy):
    reply = busy.admin.send("POST", "/batches", {"jobs": []})
    wanted = {"request": reply.headers["Fairq-Request-Id"], "batch": reply.json["id"]}

    def entries(name):
        return [json.loads(line) for line in (busy.directory / name).read_text().splitlines()]

    until(lambda: any(wanted.items() <= entry.items() for entry in entries("process-1.log")))
    assert "w" in [entry.get("instance") for entry in entries("process-1.log")]
    assert len(entries("process-1.log")) < 3 * 120 + 20  # A user, a token and a batch each.
    assert len(entries("process-2.log")) < 5
