import pytest
from cluster import DEPLOY

EVERYTHING = {
    "replicas": 2,
    "autoscaling": {"enabled": True},
    "gpus": 1,
    "flags": {"max-sessions": 1_000_000, "grace": "1m"},
    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
}
LEAST = {"scaleOut": False, "security": {"enabled": False}, "networkPolicy": {"enabled": False}}


def container(namespace):
    return namespace.get("statefulset", "batchwire")["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.parametrize("values", [{}, EVERYTHING, LEAST], ids=["default", "everything", "least"])
def test_chart_passes_strict_validation_at_the_restricted_level(namespace, values):
    manifests = namespace.helm("template", **values)
    assert "statefulset.apps/batchwire created" in namespace.validate(manifests)
    for good, bad, message in [
        ("podManagementPolicy", "podPolicy", "unknown field"),
        ("runAsNonRoot: true", "runAsNonRoot: false", "restricted"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            namespace.validate(manifests.replace(good, bad))


def test_upgrade_changes_the_pods_and_keeps_the_secrets(namespace):
    namespace.helm("install")
    secrets = [
        each["data"] for each in namespace.get("secrets", "-l", "app.kubernetes.io/name")["items"]
    ]
    assert f"--max-memory={(8192 - 128) * 2**20 * 3 // 4}" in container(namespace)["args"]

    namespace.helm("upgrade", **EVERYTHING, resources={"limits": {"memory": "1.5G"}})
    upgraded = container(namespace)
    assert f"--max-memory={(1_500_000_000 - 2**27) * 3 // 4}" in upgraded["args"]
    assert upgraded["args"][-2:] == ["--grace=1m", "--max-sessions=1000000"]
    assert upgraded["image"].endswith("-cuda")
    assert upgraded["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert len(secrets) == 2
    assert [
        namespace.get("secret", f"batchwire-{role}")["data"] for role in ("client", "server")
    ] == secrets


def test_service_account_may_touch_nothing_but_its_namespaces_leases(namespace):
    namespace.helm("install")
    account = f"--as=system:serviceaccount:{namespace.name}:batchwire"
    answers = [
        namespace.cluster.run("kubectl", "auth", "can-i", account, "-n", *question).stdout.strip()
        for question in [
            (namespace.name, "create", "leases"),
            (namespace.name, "get", "secrets"),
            ("kube-system", "get", "leases"),
        ]
    ]
    assert answers == ["yes", "no", "no"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"image": {"repository": ""}}, "set image.repository"),
        ({"resources": {"limits": {"memory": "8GB"}}}, "give it in Mi, Gi, M or G"),
        ({"scaleOut": False, "replicas": 2}, "set scaleOut"),
    ],
)
def test_bad_values_are_explained(namespace, values, message):
    with pytest.raises(RuntimeError, match=message):
        namespace.helm("template", **values)


def test_service_monitor_gets_the_labels_that_prometheus_selects(namespace):
    manifests = namespace.helm(
        "template", serviceMonitor={"enabled": True, "labels": {"team": "ml"}}
    )
    assert "team: ml" in manifests.split("kind: ServiceMonitor")[1]


@pytest.mark.parametrize(
    "example", sorted((DEPLOY / "examples").glob("*.yaml")), ids=lambda path: path.name
)
def test_example_passes_strict_validation_at_the_restricted_level(namespace, example):
    assert "created" in namespace.validate(example.read_text())
