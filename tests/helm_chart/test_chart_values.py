"""What the chart makes of its values, without a cluster."""

import json
import re

import pytest
import yaml
from control_plane import CHART, helm
from dask.utils import parse_bytes
from hypothesis import given, settings
from hypothesis import strategies as st
from image import instructions
from node import expand

import distmargin

VALUES_FILES = sorted(CHART.glob("values*.yaml"))
# Spares Helm from making keys.
OWN_TLS = "--set=tls.existingSecret=own"


def render(*options, stdin=""):
    result = helm("template", "train", CHART, OWN_TLS, *options, stdin=stdin)
    assert result.returncode == 0, result.stderr
    return {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(result.stdout) if o}


def pod(objects, kind, component):
    return objects[kind, f"train-1-{component}"]["spec"]["template"]["spec"]


def variables(spec):
    return {
        each["name"]: each.get("value") or each["valueFrom"]
        for each in spec["containers"][0]["env"]
    }


@pytest.mark.parametrize("operator", ["false", "true"])
@pytest.mark.parametrize("values", VALUES_FILES, ids=lambda path: path.stem)
def test_lint(values, operator):
    result = helm("lint", "--strict", CHART, "-f", values, f"--set=operator.enabled={operator}")
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("workers.replicas=3", "workers"),
        ("worker.replica=3", "replica"),
        ("worker.replicas=0", "worker.replicas"),
        ("worker.replicas=many", "worker.replicas"),
        ("worker.resources.limits.memory=4GB", "worker.resources.limits.memory"),
        ("worker.resources.limits.memory=512m", "worker.resources.limits.memory"),
        ("worker.resources.limits.memory=4", "worker.resources.limits.memory"),
        ("worker.resources.limits.memory=null", "worker.resources .* memory"),
        ("worker.resources.requests.cpu=0", "worker.resources.requests.cpu"),
        ("worker.resources.requests.cpus=2", "cpus"),
        ("worker.tolerations[0].effect=Never", "worker.tolerations.0.effect"),
        ("job.minWorkers=3", "job.minWorkers .* worker.replicas"),
        ("job.args={--rounds,100}", "job.args.1.* string"),
        ("job.script=train.py", "job.script .* --set-file"),
        ("job.script=", "job.script"),
        ("job.script=pass,job.path=/a.py", "job.script and job.path"),
        ("job.path=train.py", "job.path"),
        ("image.repository=registry:5000/distmargin:1", "image.repository"),
        ("image.pullPolicy=always", "image.pullPolicy"),
        ("output.url=bucket/run", "output.url"),
        ("output.url=s3://bucket,output.existingClaim=a", "output.url and output.existingClaim"),
        ("env.DEBUG=true", "env.DEBUG.* string"),
        ("env.DASK_SCHEDULER_ADDRESS=elsewhere", "env.DASK_SCHEDULER_ADDRESS"),
        ("cleanup.logLines=-1", "cleanup.logLines"),
        ("scheduler.dashboard=on", "scheduler.dashboard"),
        ("tls.enabled=false", "tls.* 'enabled'"),
    ],
)
def test_bad_values_are_refused_by_name(setting, named):
    result = helm("template", "train", CHART, OWN_TLS, "--set", setting)
    assert result.returncode != 0
    assert re.search(named, result.stderr), result.stderr


@pytest.mark.parametrize("name", ["2nd", "v1.2", "x" * 41])
def test_a_release_name_that_cannot_name_a_service_is_refused(name):
    assert "release name goes into" in helm("template", name, CHART, OWN_TLS).stderr


PIECES = st.sampled_from([*"$()\"'\\\n\r#:{} ", "POD_IP", "---", "<no value>"])
TEXTS = st.lists(PIECES | st.characters(codec="utf-8", min_codepoint=1)).map("".join)


@settings(max_examples=6)
@given(st.lists(TEXTS, min_size=40, max_size=40))
def test_any_text_stays_text(texts):
    values = yaml.safe_dump({"job": {"args": texts, "path": "/a.py"}}, default_style='"')
    arguments = pod(render("--values=-", stdin=values), "Job", "job")["containers"][0]["args"]
    assert [expand(each, {"POD_IP": "expanded"}) for each in arguments[2:]] == texts


def test_the_chart_matches_the_package_and_the_image():
    spec = pod(render(), "Job", "job")
    assert spec["containers"][0]["image"] == f"distmargin:{distmargin.__version__}"
    user = "{runAsUser}:{runAsGroup}".format(**spec["securityContext"])
    assert ["USER", user] in instructions()


def test_safe_defaults():
    objects = render()
    assert objects["Service", "train-1-scheduler"]["spec"]["type"] == "ClusterIP"
    policy = objects["NetworkPolicy", "train"]["spec"]
    assert policy["ingress"] == [{"from": [{"podSelector": policy["podSelector"]}]}]
    assert policy["podSelector"]["matchLabels"]["app.kubernetes.io/instance"] == "train"
    templates = [
        o["spec"]["template"] for (k, _), o in objects.items() if k in ("Job", "Deployment")
    ]
    assert len(templates) == 5
    for template in templates:
        assert (
            policy["podSelector"]["matchLabels"].items() <= template["metadata"]["labels"].items()
        )
        assert template["spec"]["automountServiceAccountToken"] is False
        assert template["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]


@pytest.mark.parametrize(
    ("resources", "sources"),
    [
        ({}, ["requests.cpu", "limits.memory"]),
        ({"limits": {"cpu": 2.5}, "requests": {"memory": "1Gi"}}, ["limits.cpu", "limits.memory"]),
        ({"limits": None, "requests": {"memory": "1G"}}, ["requests.cpu", "requests.memory"]),
    ],
)
def test_a_worker_is_sized_by_its_limits_or_else_its_requests(resources, sources):
    objects = render("--set-json", f"worker.resources={json.dumps(resources)}")
    env = variables(pod(objects, "Deployment", "worker"))
    found = [env[name]["resourceFieldRef"]["resource"] for name in ("WORKER_CPU", "WORKER_MEMORY")]
    assert found == sources


def test_spot_values_place_only_the_workers_on_spot_nodes():
    objects = render("-f", CHART / "values-spot.yaml")
    placement = {
        name: list(o["spec"]["template"]["spec"]["nodeSelector"].values())
        for (kind, name), o in objects.items()
        if kind in ("Job", "Deployment")
    }
    assert placement.pop("train-1-worker") == ["spot"]
    assert list(placement.values()) == [["on-demand"]] * 4
    assert pod(objects, "Deployment", "worker")["tolerations"][0]["key"] == "spot"
    assert pod(objects, "Job", "job")["containers"][0]["args"][0] == "--workers=12"


def test_an_object_store_replaces_the_volume():
    objects = render("--set=output.url=s3://bucket/run/,serviceAccountName=trainer")
    assert "persistentvolumeclaim" not in json.dumps(list(objects.values())).lower()
    job = pod(objects, "Job", "job")
    assert job["containers"][0]["args"][2:] == [
        *("--output", "s3://bucket/run"),
        *("--checkpoint", "s3://bucket/run/checkpoints"),
    ]
    assert variables(job)["JOB_OUTPUT"] == "s3://bucket/run"
    for spec in (
        job,
        pod(objects, "Deployment", "scheduler"),
        pod(objects, "Deployment", "worker"),
    ):
        assert spec["serviceAccountName"] == "trainer"


def test_the_cleanup_may_read_pods_only_to_keep_their_logs():
    def resources(*options):
        rules = render(*options)["Role", "train-1-cleanup"]["rules"]
        return {resource for rule in rules for resource in rule["resources"]}

    assert resources() - resources("--set=cleanup.logLines=0") == {"pods", "pods/log"}


def test_values_of_the_first_release_get_the_later_defaults():
    """`helm upgrade --reuse-values` does not add a newer chart's values."""
    assert render("--set=cleanup.logLines=null,scheduler.dashboard=null") == render()


def test_parts_that_users_bring_or_turn_off_are_not_made():
    objects = render(
        "--set=output.existingClaim=mine,cleanup.enabled=false,networkPolicy.enabled=false",
        "--set=job.path=/data/train.py,job.activeDeadlineSeconds=null",
        "--set=podSecurityContext.runAsUser=null",
    )
    assert {kind for kind, _ in objects} == {"Service", "Deployment", "Job"}
    assert "activeDeadlineSeconds" not in objects["Job", "train-1-job"]["spec"]
    job = pod(objects, "Job", "job")
    assert job["containers"][0]["args"] == ["--workers=2", "/data/train.py"]
    assert "runAsUser" not in job["securityContext"]
    volumes = {volume["name"]: volume for volume in job["volumes"]}
    assert volumes["output"]["persistentVolumeClaim"]["claimName"] == "mine"
    assert volumes["tls"]["secret"]["secretName"] == "own"


@pytest.mark.parametrize(("size", "n_bytes"), [("1.5Gi", 3 * 2**29), ("2T", 2 * 10**12)])
def test_all_spills_together_fit_in_the_storage_that_a_worker_requests(size, n_bytes):
    objects = render(f"--set=worker.resources.requests.ephemeral-storage={size}")
    worker = pod(objects, "Deployment", "worker")
    assert worker["containers"][0]["resources"]["requests"]["ephemeral-storage"] == size
    assert {"name": "tmp", "emptyDir": {"sizeLimit": size}} in worker["volumes"]
    ours = int(variables(worker)["DISTMARGIN_SPILL_LIMIT"])
    dasks = parse_bytes(variables(worker)["DASK_DISTRIBUTED__WORKER__MEMORY__MAX_SPILL"])
    assert 0.8 * n_bytes < ours + dasks < n_bytes
    for other in pod(objects, "Job", "job"), pod(objects, "Deployment", "scheduler"):
        assert other["volumes"][0]["emptyDir"]["sizeLimit"]
