"""Executors behind NAT and a firewall, in network namespaces that the test makes.

    driver 10.1.0.2 -- 10.1.0.1 router 10.2.0.1 -- 10.2.0.2 first executor
                                       10.3.0.1 -- 10.3.0.2 second executor, also 10.3.0.3

The driver has no route to the executors, and sees both as 10.1.0.1. Run as a script, this file is
the driver.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import dask
import pyspark
import pytest
from hosts import background, inside, ip, routed_hosts
from samples import NO_TRIALS, mixed_frame
from spark_samples import on_spark, ranks_of, running, trees_of

from distmargin import MarginBoostClassifier
from distmargin.engines.spark import jvm

DRIVER, DRIVER_PORT, FILES_PORT = "10.1.0.2", 7001, 7002
RULES = f"""
table ip router {{
    chain translate {{
        type nat hook postrouting priority 100;
        oifname "to1" masquerade
    }}
    chain firewall {{
        type filter hook forward priority 0; policy drop;
        ct state established accept
        tcp dport {{ {DRIVER_PORT}, {FILES_PORT}, 41000-41001 }} accept
    }}
}}
"""


@pytest.fixture
def names():
    with routed_hosts(3) as names:
        for host in (2, 3):
            ip(f"-n {names[host]} route add 10.0.0.0/8 via 10.{host}.0.1")
        ip(f"-n {names[3]} address add 10.3.0.3/24 dev eth0")
        subprocess.run(
            [*inside(names[0]), "nft", "--file", "-"], input=RULES, text=True, check=True
        )
        yield names


@pytest.mark.acceptance
def test_executors_behind_nat_grow_the_same_trees(spark_environment, names, tmp_path):
    home = Path(pyspark.__file__).parent
    path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ["PYTHONPATH"]])
    common = {**os.environ, "PYTHONPATH": path, "SPARK_HOME": str(home)}
    del common["SPARK_LOCAL_IP"]

    def executor(host, address, **variables):
        command = [
            *(*inside(names[host]), home / "bin" / "spark-class"),
            "org.apache.spark.executor.CoarseGrainedExecutorBackend",
            *("--driver-url", f"spark://CoarseGrainedScheduler@{DRIVER}:{DRIVER_PORT}"),
            *("--executor-id", str(host), "--hostname", address, "--cores", "1", "--app-id", "nat"),
        ]
        variables = {**common, "SPARK_LOCAL_HOSTNAME": address, **variables}
        return background(command, env=variables, cwd=tmp_path)

    options = {"env": {**common, "SPARK_LOCAL_IP": DRIVER}, "stdout": subprocess.PIPE, "text": True}
    with background(
        [*inside(names[1]), sys.executable, __file__], cwd=tmp_path, **options
    ) as driver:
        assert driver.stdout.readline() == "ready\n"
        with executor(2, "10.2.0.2"), executor(3, "10.3.0.3", SPARK_LOCAL_IP="10.3.0.3"):
            assert driver.stdout.readline().split() == ["10.2.0.2", "10.3.0.3"]
            assert driver.stdout.readline() == "the same trees\n"


def drive():
    rows = mixed_frame(600).filter(regex="^(?!rare)")
    model = MarginBoostClassifier(n_estimators=5, **NO_TRIALS)
    expected = trees_of(model.fit(rows, "label"), rows)
    settings = {
        "spark.driver.host": DRIVER,
        "spark.driver.bindAddress": DRIVER,
        "spark.driver.port": DRIVER_PORT,
        "spark.blockManager.port": FILES_PORT,
        "spark.default.parallelism": 2,
    }
    dask.config.set({"distmargin.ports": "41000:41001"})
    with running("local-cluster[0,1,1024]", settings) as spark:  # which starts no executor itself
        print("ready", flush=True)
        while jvm.count_slots(spark) < 2:
            time.sleep(0.2)
        frame = on_spark(spark, rows).repartition(3)
        print(*sorted(ranks_of(frame)["host"]), flush=True)
        assert trees_of(model.fit(frame, "label"), rows) == expected
        print("the same trees", flush=True)


if __name__ == "__main__":
    drive()
