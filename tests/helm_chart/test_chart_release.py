"""Releases on a real control plane, with their containers run as processes."""

import json
import os
import re
import socket
import ssl
import subprocess
import sys
import textwrap
import zipfile
from contextlib import closing, suppress
from pathlib import Path

import image
import pandas as pd
import psutil
import pytest
import yaml
from control_plane import (
    CHART,
    ROOT,
    TOOLS,
    ApiError,
    Namespace,
    eventually,
    running_control_plane,
)
from distributed import Client, Security
from log_server import serving_logs
from node import Node, report

import distmargin
from distmargin.compute.jit import cache as kernel_cache

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs all of 127.0.0.0/8")

BUILD_CACHE = ROOT / "build/kernels"
# The others change only quantities and placement, and `test_chart_values.py` checks them too.
VALUES_FILES = [
    pytest.param(path, marks=() if path.stem == "values" else pytest.mark.acceptance)
    for path in sorted(CHART.glob("values*.yaml"))
]
KINDS = ["deployments", "jobs", "services", "configmaps", "secrets", "networkpolicies", "roles"]
KINDS += ["rolebindings", "serviceaccounts", "persistentvolumeclaims", "daskjobs"]
AWKWARD = ["$(POD_IP)", "$$(POD_IP)", "$$", "$HOME", "`id`; id", "{{ .Values }}", "<no value>"]
AWKWARD += ['it\'s "quoted" \\n', "a\n---\nkind: Pod\n", "a: b # c", "é\u2028😀\t", " ", ""]
AWKWARD += ["010", "1e3", "yes", "null", "--", "--workers"]


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    (wheel,) = TOOLS.glob("dask_kubernetes-*.whl")
    crds = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds"
    crd = yaml.load(zipfile.Path(wheel, f"{crds}/daskjob.yaml").read_bytes(), yaml.CSafeLoader)
    with running_control_plane(tmp_path_factory.mktemp("plane")) as running:
        running.call("POST", "apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd)
        eventually(lambda: running.has("apis/kubernetes.dask.org/v1/daskjobs"))
        yield running


@pytest.fixture
def namespace(plane):
    return Namespace(plane)


@pytest.fixture(scope="module")
def quick_image(tmp_path_factory):
    return image.build(tmp_path_factory.mktemp("image"), isolated=False)


@pytest.fixture
def node(namespace, quick_image, tmp_path):
    with closing(Node(namespace, quick_image, tmp_path)) as running:
        yield running


def contents(namespace):
    return {(kind, name) for kind in KINDS for name in namespace.names(kind)}


def admit(namespace, spec):
    pod = {"metadata": {"name": "trial"}, "spec": spec}
    namespace.call("POST", "pods?dryRun=All&fieldValidation=Strict", pod)


def install(namespace, values, *options):
    text = yaml.safe_dump(values, default_style='"')
    namespace.helm("install", "train", CHART, *options, "--values=-", stdin=text)


def job_conditions(namespace):
    status = namespace.get("jobs/train-1-job")["status"]
    return {each["type"] for each in status.get("conditions", [])}


@pytest.mark.parametrize("values", VALUES_FILES, ids=lambda path: path.stem)
def test_install_upgrade_and_uninstall(namespace, values):
    eventually(lambda: namespace.names("configmaps"))  # Every namespace gets kube-root-ca.crt.
    before = contents(namespace)
    notes = namespace.helm("install", "train", CHART, "--values", values)
    namespace.pods("worker", yaml.safe_load(values.read_text())["worker"]["replicas"])
    namespace.call("PATCH", "deployments/train-1-files/scale", {"spec": {"replicas": 1}})
    for component in ("scheduler", "job", "cleanup", "files"):
        namespace.pods(component)
    for kind, name in re.findall(r"\b(job|deployment)/(\S+)", notes):
        assert name in namespace.names(f"{kind}s")
    certificates = namespace.get("secrets/train-tls")["data"]

    # Kubernetes would refuse either change to an existing Job.
    changes = "--set=image.tag=next,job.args={--algorithms,svm}"
    namespace.helm("upgrade", "train", CHART, "--values", values, changes)
    assert namespace.names("jobs") == {"train-2-job", "train-2-cleanup"}
    assert namespace.names("deployments") == {
        "train-2-scheduler",
        "train-2-worker",
        "train-2-files",
    }
    assert namespace.get("secrets/train-tls")["data"] == certificates

    namespace.helm("uninstall", "train")
    assert contents(namespace) - before == {("persistentvolumeclaims", "train-output")}
    eventually(lambda: not namespace.names("pods"))


def test_a_new_release_of_the_same_name_gets_the_old_output(namespace):
    install(namespace, {})
    claim = namespace.get("persistentvolumeclaims/train-output")["metadata"]["uid"]
    namespace.helm("uninstall", "train")
    install(namespace, {})
    assert namespace.get("persistentvolumeclaims/train-output")["metadata"]["uid"] == claim


@pytest.mark.parametrize("values", VALUES_FILES, ids=lambda path: path.stem)
def test_dask_job_under_the_operators_crd(namespace, values):
    options = ["train", CHART, "--values", values, "--set=operator.enabled=true"]
    namespace.helm("install", *options)
    namespace.helm("upgrade", *options, "--set=job.script=print()")
    assert namespace.names("daskjobs") == {"train-2"}
    assert not namespace.names("jobs") | namespace.names("services") | namespace.names("roles")

    # The API server drops whatever the CRD does not know.
    stored = namespace.get("daskjobs/train-2")["spec"]
    sent = yaml.safe_load_all(namespace.helm("get", "manifest", "train"))
    (sent,) = [each["spec"] for each in sent if each and each["kind"] == "DaskJob"]
    assert stored["cluster"]["spec"].pop("idleTimeout") == 0
    assert stored == sent

    scheduler, worker = (stored["cluster"]["spec"][name] for name in ("scheduler", "worker"))
    for component in (stored["job"], scheduler, worker):
        admit(namespace, component["spec"])
        # The operator names the Service so, and would fill in an address without TLS.
        address = {"name": "DASK_SCHEDULER_ADDRESS", "value": "tls://train-2-scheduler:8786"}
        assert address in component["spec"]["containers"][0]["env"]
    assert scheduler["service"]["selector"] == scheduler["metadata"]["labels"]
    del worker["spec"]["containers"][0]["securityContext"]
    with pytest.raises(ApiError, match="violates PodSecurity"):
        admit(namespace, worker["spec"])

    namespace.helm("uninstall", "train")
    assert not namespace.names("daskjobs")


@pytest.mark.acceptance
def test_a_job_that_keeps_failing_frees_its_cluster_and_keeps_the_logs(namespace, node):
    install(namespace, {"job": {"backoffLimit": 1}, "cleanup": {"logLines": 2}})
    for conditions in (["DisruptionTarget"], ["DisruptionTarget"], [], []):  # Evictions are free.
        assert "Failed" not in job_conditions(namespace)
        report(namespace, *namespace.pods("job"), exit_code=1, conditions=conditions)
    eventually(lambda: "Failed" in job_conditions(namespace))

    pods = [*namespace.pods("worker", 2), *namespace.pods("scheduler")]
    lost, killed, scheduler = (pod["metadata"]["name"] for pod in pods)
    state = {"terminated": {"reason": "OOMKilled", "exitCode": 137}}
    status = {"containerStatuses": [{"name": "worker", "lastState": state}]}
    namespace.call("PATCH", f"pods/{killed}/status", {"status": status})
    logs = {lost: None, killed: ("1\n2\n3 é\n", "restarted\n"), scheduler: ("", "removed\n")}
    with serving_logs(namespace, logs):
        cleanup = node.start(*namespace.pods("cleanup"))
        assert cleanup.process.wait(60) == 0
    for kept in [
        f"{lost}, Pending <==\nCould not be read",
        f"{killed}, before OOMKilled with status 137 <==\n2\n3 é\n",
        f"{killed}, Pending <==\nrestarted\n",
        f"{scheduler}, Pending <==\nremoved\n",
    ]:
        assert kept in cleanup.log()
    assert namespace.names("deployments") == {"train-1-files"}
    token = Path(cleanup.env["ACCOUNT_DIR"], "token").read_text()
    for method, path in [("DELETE", "deployments/train-1-files"), ("GET", "secrets/train-tls")]:
        with pytest.raises(ApiError, match="Forbidden"):
            namespace.call(method, path, token=token)
    eventually(lambda: "deletionTimestamp" in namespace.get(f"pods/{killed}")["metadata"])

    # Helm does not miss what the cleanup has deleted.
    namespace.helm("upgrade", "train", CHART)
    assert "train-2-worker" in namespace.names("deployments")


def test_the_dashboard_answers_only_a_port_forward(namespace, node):
    install(namespace, {"scheduler": {"dashboard": True}})
    notes = namespace.helm("get", "notes", "train")
    assert "port-forward deployment/train-1-scheduler 8787" in notes
    scheduler = node.start(*namespace.pods("scheduler"))
    scheduler.until(scheduler.passes_probes)
    # The page that Dask shows in the dashboard's place, without bokeh, has no /workers.
    for page in ("/status", "/workers", "/statics/css/base.css", "/info/main/workers.html"):
        assert scheduler.get(page, 8787, is_forwarded=True) == 200
    sockets = [each for each in scheduler.process.net_connections() if each.status == "LISTEN"]
    assert {s.laddr for s in sockets} == {(scheduler.address, 8786), (scheduler.loopback, 8787)}
    scheduler.kill()
    assert not scheduler.passes_probes()


def test_own_script_gets_its_arguments_and_variables_as_typed(namespace, node, tmp_path):
    source = """
        import json, os, sys
        texts = {name: value for name, value in os.environ.items() if name.startswith("TEXT")}
        with open("seen.json", "w") as file:
            json.dump([sys.argv[1:], texts, "{{ .Values }} $(POD_IP) é <no value>"], file)
        assert os.path.samefile(".", os.environ["JOB_OUTPUT"])
    """
    script = tmp_path / "my script.py"
    script.write_text(textwrap.dedent(source), encoding="utf-8-sig", newline="\r\n")
    secret = {"metadata": {"name": "keys"}, "stringData": {"TEXT_SECRET": "$(x)"}}
    namespace.call("POST", "secrets", secret)
    env = {f"TEXT_{index}": text for index, text in enumerate(AWKWARD)}
    values = {"job": {"args": AWKWARD}, "env": env, "envFromSecrets": ["keys"]}
    install(namespace, values, "--set=worker.replicas=1", f"--set-file=job.script={script}")

    scheduler = node.start(*namespace.pods("scheduler"))
    scheduler.until(scheduler.passes_probes)
    node.start(*namespace.pods("worker"))
    job = node.start(*namespace.pods("job"))
    assert job.process.wait(120) == 0
    assert json.loads((node.claim("train-output") / "seen.json").read_text()) == [
        AWKWARD,
        env | {"TEXT_SECRET": "$(x)"},
        "{{ .Values }} $(POD_IP) é <no value>",
    ]


@pytest.mark.acceptance
def test_covertype_trains_over_tls_and_resumes(namespace, node, tmp_path):
    node.prepared_volumes["kernels"] = share_kernels(tmp_path / "kernels")
    train_covertype(namespace, node)


@pytest.mark.acceptance
def test_the_pods_of_an_isolated_install_compile_nothing(namespace, tmp_path, monkeypatch):
    # The build's cache, which is that of `make wheel`. Pods get an empty one of their own.
    monkeypatch.setenv("NUMBA_CACHE_DIR", os.environ.get("NUMBA_CACHE_DIR", str(BUILD_CACHE)))
    root = image.build(tmp_path / "image", isolated=True)
    freeze = [sys.executable, "-m", "pip", "freeze", "--path", image.site_packages(root)]
    installed = set(subprocess.check_output(freeze, text=True).splitlines())
    pinned = {line.split(";")[0] for line in (ROOT / "constraints.txt").read_text().splitlines()}
    assert [line.split()[0] for line in installed - pinned] == ["distmargin"]
    with closing(Node(namespace, root, tmp_path)) as node:
        train_covertype(namespace, node)
    caches = list(node.folder.glob("*/kernels"))
    assert len(caches) >= 4  # of the job, the scheduler and two workers
    assert not [entry for cache in caches for entry in cache.rglob("*")]


@pytest.mark.acceptance
def test_a_fit_outlives_its_worker_and_its_scheduler(namespace, node, tmp_path):
    source = """
        import os, dask.array as da, distmargin
        X = da.random.default_rng(0).random((4000, 5), chunks=(1000, 5))
        y = da.random.default_rng(1).integers(3, size=4000, chunks=1000)
        distmargin.MarginBoostClassifier(
            n_estimators=10**5, learning_rate=1e-3, max_leaf_nodes=8, early_stopping=False,
            checkpoint="fit.ckpt", callbacks=[lambda _: os.path.exists("stop")],
        ).fit(X, y).save("model.dmm")
    """
    node.prepared_volumes["kernels"] = share_kernels(tmp_path / "kernels")
    install(namespace, {"job": {"script": textwrap.dedent(source)}})
    output = node.claim("train-output")
    scheduler = node.start(*namespace.pods("scheduler"))
    workers = [node.start(pod) for pod in namespace.pods("worker", 2)]
    job = node.start(*namespace.pods("job"))
    job.until((output / "fit.ckpt").exists)

    workers[0].kill()
    job.until(lambda: "Carrying on" in job.log())
    saved = (output / "fit.ckpt").read_bytes()
    job.until(lambda: (output / "fit.ckpt").read_bytes() != saved)

    # The workers end with their scheduler, and the kubelet restarts them all.
    scheduler.kill()
    workers[1].process.wait(60)
    for container in (scheduler, *workers):
        node.start(container.pod)
    assert job.process.wait(90) == 1
    report(namespace, job.pod, exit_code=1)
    (output / "stop").touch()
    job = node.start(*namespace.pods("job"))
    assert job.process.wait(120) == 0
    assert "Resuming from" in job.log()
    assert distmargin.load(output / "model.dmm").n_estimators_ > 1


@pytest.mark.acceptance
def test_the_whole_default_job_fits_in_the_laptop_values_memory(namespace, node, tmp_path):
    node.prepared_volumes["kernels"] = share_kernels(tmp_path / "kernels")
    install(namespace, {}, "--values", CHART / "values-laptop.yaml")
    scheduler = node.start(*namespace.pods("scheduler"))
    workers = [node.start(pod) for pod in namespace.pods("worker", 2)]
    job = node.start(*namespace.pods("job"))
    peaks = dict.fromkeys([job, scheduler, *workers], 0)

    def has_ended():
        for container, peak in peaks.items():
            with suppress(psutil.NoSuchProcess):
                peaks[container] = max(peak, sum(p.memory_info().rss for p in container.family()))
        return job.process.poll() is not None

    eventually(has_ended, seconds=1700)
    assert job.process.returncode == 0
    assert len(list(node.claim("train-output").glob("*.dmm"))) == 5
    for container, peak in peaks.items():
        print(f"{container.spec['name']}: {peak / 2**20:.0f} MiB at most")
        assert peak < container.resource("limits.memory")


def share_kernels(folder):
    """A cache for the installed wheel that leads to the checkout's, which has the same source."""
    shared = kernel_cache.folders()[0]
    shared.mkdir(parents=True, exist_ok=True)
    folder.mkdir()
    (folder / "distmargin").symlink_to(shared)
    return folder


def train_covertype(namespace, node):
    rows = pd.read_parquet(ROOT / "jobs/data/covertype.parquet").sample(3000, random_state=0)
    rows.to_parquet(node.claim("data") / "rows.parquet")
    values = {
        "job": {"args": ["--data", "/data/rows.parquet", "--algorithms", "marginboost"]},
        "worker": {"resources": {"limits": {"cpu": "1500m", "memory": "1.5Gi"}}},
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    }
    install(namespace, values, "--values", CHART / "values-laptop.yaml")
    files_in_image = set(node.image.rglob("*"))
    output = node.claim("train-output")

    # The job comes up before its scheduler, and waits for both workers.
    cleanup = node.start(*namespace.pods("cleanup"))
    job = node.start(*namespace.pods("job"))
    scheduler = node.start(*namespace.pods("scheduler"))
    job.until(lambda: "has 0 of 2" in job.log())
    workers = [node.start(pod) for pod in namespace.pods("worker", 2)]

    job.until(lambda: list(output.glob("checkpoints/marginboost*")))
    job.kill()
    assert not (output / "marginboost.dmm").exists()
    assert "rows, 2 workers" in job.log()
    report(namespace, job.pod, exit_code=137)
    job = node.start(*namespace.pods("job"))
    assert job.process.wait(200) == 0
    assert re.search(r"Resuming from .* after round [1-9]", job.log())
    model = distmargin.load(output / "marginboost.dmm")
    assert model.score(rows[rows.test].drop(columns="test"), "label") > 0.65
    assert set(node.image.rglob("*")) == files_in_image  # The real one is read-only.

    for container in (scheduler, *workers):
        assert container.passes_probes()
        assert container.get("/json/identity.json", "http-health") is None
        sockets = [each for member in container.family() for each in member.net_connections()]
        assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {
            container.address
        }
    assert_only_members_connect(scheduler, node.image)

    assert "train-1-worker" in namespace.names("deployments")
    report(namespace, job.pod, exit_code=0)
    assert cleanup.process.wait(60) == 0
    assert "==>" not in cleanup.log()
    assert namespace.names("deployments") == {"train-1-files"}


def assert_only_members_connect(scheduler, root):
    tls = scheduler.mounts["/etc/distmargin/tls"]
    ca, cert, key = (str(tls / name) for name in ("ca.crt", "tls.crt", "tls.key"))
    member = Security(tls_ca_file=ca, tls_client_cert=cert, tls_client_key=key)
    address = f"{scheduler.address}:8786"
    with Client(f"tls://{address}", security=member, set_as_default=False) as client:
        workers = client.scheduler_info()["workers"].values()
        sources = client.run(lambda: sys.modules["distmargin"].__file__).values()
    assert [(w["nthreads"], w["memory_limit"]) for w in workers] == [(2, 1.5 * 2**30)] * 2
    assert all(Path(source).is_relative_to(root) for source in sources)

    # A Dask server speaks first, and these clients trust it.
    def greeting(context):
        context.check_hostname = False
        plain = socket.create_connection((scheduler.address, 8786), 30)
        with context.wrap_socket(plain, suppress_ragged_eofs=False) as link:
            return link.recv(1)

    assert greeting(member.get_connection_args("client")["ssl_context"])
    anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anonymous.load_verify_locations(ca)
    stranger = Security.temporary().get_connection_args("client")["ssl_context"]
    stranger.load_verify_locations(ca)
    for context in (anonymous, stranger):
        with pytest.raises(OSError, match=r"CERTIFICATE_REQUIRED|UNKNOWN_CA|reset|EOF"):
            greeting(context)
    with pytest.raises(OSError, match=r"reset|closed|Timed out"):
        Client(f"tcp://{address}", timeout=0.3, set_as_default=False)
