"""The Kubernetes manifests and the Prometheus rules in config/."""

import re
import subprocess

import jsonschema
import kubernetes_validate
import pytest
import yaml
from support.gpus import ask
from support.server import Server
from support.services import CONFIG

DEPLOYMENT, *OTHERS = yaml.safe_load_all((CONFIG / "kubernetes.yaml").read_text())
POOL = yaml.safe_load((CONFIG / "inference-pool.yaml").read_text())
POD = DEPLOYMENT["spec"]["template"]
(CONTAINER,) = POD["spec"]["containers"]


@pytest.mark.parametrize("manifest", [DEPLOYMENT, *OTHERS], ids=lambda manifest: manifest["kind"])
def test_manifest_follows_its_schema(manifest):
    assert kubernetes_validate.validate(manifest, "1.37", strict=True)


def test_pool_follows_its_schema(testdata):
    path = testdata / "kubernetes" / "inference.networking.k8s.io_inferencepools.yaml"
    if not path.exists():
        pytest.skip(f"the Inference Extension's definition of the pool is not at {path}")
    versions = {each["name"]: each for each in yaml.safe_load(path.read_text())["spec"]["versions"]}
    jsonschema.validate(
        POOL, versions[POOL["apiVersion"].split("/")[1]]["schema"]["openAPIV3Schema"]
    )


def test_pool_and_probes_find_the_server(build, model):
    assert POOL["spec"]["selector"]["matchLabels"] == POD["metadata"]["labels"]
    assert POOL["spec"]["targetPorts"] == [{"number": CONTAINER["ports"][0]["containerPort"]}]
    variables = {item["name"]: item["value"] for item in CONTAINER["env"]}
    assert all(
        f"`{name}`" in (CONFIG.parent / "docs/settings.md").read_text() for name in variables
    )
    with Server(
        build, "-m", model, "--device", "cpu", "--drain-delay-seconds", 0, **variables
    ) as server:
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            server.json(CONTAINER[probe]["httpGet"]["path"])


def test_rules_name_metrics_that_exist(build, model, redis):
    with Server(build, "-m", model, "--kv-store", redis.url) as server:
        ask(server, "Hi")
        served = {name.split("{")[0] for name in server.metrics()}
    named = set(re.findall(r"(?<!:)\bpagoda_\w+", (CONFIG / "alerts.yaml").read_text()))
    assert named and named <= served


def test_prometheus_takes_the_rules():
    promtool = CONFIG.parent / "build/fleet-tools/promtool"
    if not promtool.exists():
        pytest.skip("promtool comes from Debian's package")
    subprocess.run([promtool, "check", "rules", CONFIG / "alerts.yaml"], check=True)
