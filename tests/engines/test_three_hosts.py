"""Dask workers on three hosts, under TLS, whose links are cut during a fit.

The scheduler and the driver run on the hosts' router. Run as a script, this file is the driver.
"""

import contextlib
import logging
import os
import subprocess
import sys
import time
from pathlib import Path

import dask
import dask.array as da
import pytest
from distributed import Client
from distributed.security import Security
from faults import assert_same_fit
from hosts import background, inside, ip, routed_hosts
from samples import NO_TRIALS, numbers

from distmargin import MarginBoostClassifier

ROUTER = "10.1.0.1"
SCHEDULER = f"tls://{ROUTER}:8786"


@pytest.mark.acceptance
def test_cut_links_leave_the_same_trees(tmp_path):
    keys = Security.temporary()
    (tmp_path / "all.pem").write_text(keys.tls_worker_cert + keys.tls_worker_key)
    tls = "DASK_DISTRIBUTED__COMM__TLS__"
    roles = [f"{tls}{role}__CERT" for role in ("SCHEDULER", "WORKER", "CLIENT")]
    path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    variables = dict.fromkeys([f"{tls}CA_FILE", *roles], str(tmp_path / "all.pem"))
    options = {"env": {**os.environ, **variables, "PYTHONPATH": path}, "cwd": tmp_path}

    def start(namespace, words):
        command = [*inside(namespace), sys.executable, "-m", "dask", *words.split()]
        stack.enter_context(background([*command, "--no-dashboard"], **options))

    with routed_hosts(3) as (router, *hosts), contextlib.ExitStack() as stack:
        start(router, f"scheduler --host {SCHEDULER}")
        for number, host in enumerate(hosts, 1):
            ip(f"-n {host} route add 10.0.0.0/8 via 10.{number}.0.1")
            start(host, f"worker {SCHEDULER} --nthreads 1 --host 10.{number}.0.2")
        driver = [*inside(router), sys.executable, __file__]
        said = subprocess.run(driver, stdout=subprocess.PIPE, text=True, check=True, **options)
    assert said.stdout.splitlines() == [
        "10.1.0.2 10.2.0.2 10.3.0.2",
        "the same trees on 3 hosts",
        "the same trees on 3 hosts after a loss",
        "the same trees on 2 hosts after a loss",
    ]


def slow_down():
    """Or the ranks would finish before the driver sees a round."""
    from distmargin.compute.comm.collective import Collective

    original = Collective.begin_exchange
    Collective.begin_exchange = lambda self: time.sleep(0.02) or original(self)


def drive():
    X, y = numbers(6000)
    settings = {"n_estimators": 12, "max_leaf_nodes": 200, **NO_TRIALS}
    expected = MarginBoostClassifier(**settings, verbose=False).fit(X, y)
    dask.config.set({"distmargin.timeouts.frozen": 8})

    def fit(cut=None, repair=None):
        def at_round(progress):
            if cut and progress.round == 3:
                ip(cut)

        def at_loss(record):
            losses.append(record)
            if repair and len(losses) == 1:
                ip(repair)

        losses, handler = [], logging.Handler(logging.WARNING)
        handler.emit = at_loss
        logging.getLogger("distmargin").handlers = [handler]
        model = MarginBoostClassifier(**settings, verbose=False, callbacks=[at_round])
        assert_same_fit(model.fit(da.from_array(X, (500, -1)), da.from_array(y, 500)), expected)
        print(f"the same trees on {len(client.nthreads())} hosts{' after a loss' * bool(losses)}")

    with Client(SCHEDULER, security=Security(), timeout=120) as client:
        client.wait_for_workers(3)
        client.run(slow_down)
        print(*sorted(each.split(":")[1].strip("/") for each in client.nthreads()))
        fit()
        # Only the ranks can notice this one, since the scheduler still hears every worker.
        between_two = "from 10.1.0.2 to 10.2.0.2 blackhole"
        fit(f"rule add {between_two}", repair=f"rule delete {between_two}")
        fit("link set to3 down")


if __name__ == "__main__":
    drive()
