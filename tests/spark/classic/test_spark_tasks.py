"""The ranks' slots, processes and ports."""

import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import pytest
from pyspark.sql import functions
from spark_samples import ranks_of

from distmargin.data.part import Part
from distmargin.engines.base import ClusterError
from distmargin.engines.choice import engine_for
from distmargin.engines.spark import jvm
from distmargin.engines.spark.job import Job
from distmargin.engines.spark.placement import partition_keys

from .rows import FRAME, fit


def test_each_key_hashes_to_its_partition(spark):
    keys = spark.createDataFrame([[key] for key in partition_keys(7)], "key int")
    placed = keys.repartition(7, "key").select(functions.spark_partition_id(), "key")
    assert sorted(map(tuple, placed.collect())) == list(enumerate(partition_keys(7)))


def test_what_we_ask_of_the_jvm(spark):
    assert jvm.count_slots(spark) == 2
    spark.sparkContext.addJobTag("asked")
    try:
        planned = jvm.PlannedFrame(spark.range(0, 9, 1, 3).repartition(2))
        assert [planned.frame.rdd.count() for _ in range(2)] == [9, 9]
    finally:
        spark.sparkContext.removeJobTag("asked")
    spark.sparkContext._jsc.sc().listenerBus().waitUntilEmpty()
    assert jvm.count_finished_tasks(spark, "asked") == 3 + 2 + 2  # the shuffle ran once
    assert (planned.n_partitions, planned.suits_barrier(2)) == (2, True)
    assert not jvm.PlannedFrame(spark.range(0, 9, 1, 3).coalesce(2)).suits_barrier(2)


@pytest.mark.acceptance
def test_fits_take_turns_without_a_deadline_but_other_jobs_meet_one(spark, frame):
    def hold(data, collective, threads):
        yield "holding"

    # Past its deadline, while this thread's fit holds both slots.
    holder = engine_for(Part(frame, "label"), None, None).attempt(hold)
    next(holder)
    with ThreadPoolExecutor(1) as pool, dask.config.set({"distmargin.timeouts.slow": 5}):
        waiting = pool.submit(ranks_of, frame)
        with pytest.raises(TimeoutError):
            waiting.result(7)
        holder.close()
        assert waiting.result()["rows"].sum() == len(FRAME)

    def sleep():
        spark.sparkContext.setInterruptOnCancel(True)
        spark.range(0, 10**6, 1, 2).where("reflect('java.lang.Thread', 'sleep', 100L) = ''").count()

    with (
        Job(spark, sleep) as other,
        dask.config.set({"distmargin.timeouts.slow": 1}),
    ):
        while not (spark.sparkContext.statusTracker().getActiveStageIds() or other.has_ended(0.05)):
            pass
        with pytest.raises(ClusterError, match=r"has not begun.*timeouts\.slow"):
            ranks_of(frame)


def test_ports_come_from_the_range(frame):
    def program(data, collective, threads):
        import psutil

        mine = psutil.Process().net_connections()
        (port,) = [each.laddr.port for each in mine if each.status == psutil.CONN_LISTEN]
        yield collective.allgather_json(port)

    def run(ports):
        with dask.config.set({"distmargin.ports": ports}):
            return list(engine_for(Part(frame, "label"), None, None).attempt(program))

    with socket.create_server(("127.0.0.1", 0)) as taken:
        first = taken.getsockname()[1]
        (ports,) = run(f"{first}:{first + 50}")
        assert len(set(ports) & set(range(first + 2, first + 51))) == 2
        with pytest.raises(ConnectionError, match="all in use"):
            run(first)
    with pytest.raises(ValueError, match=r"distmargin\.ports is '9:1'"):
        run("9:1")


def test_a_fit_is_one_job_on_warm_processes(spark, frame):
    context = spark.sparkContext
    context.setJobGroup("counted", "a fit")
    try:
        ranks = ranks_of(frame)
    finally:
        context.setLocalProperty("spark.jobGroup.id", None)
    (job,) = context.statusTracker().getJobIdsForGroup("counted")
    assert len(context.statusTracker().getJobInfo(job).stageIds) == 1
    assert ranks.drop(columns="process").values.tolist() == [[600, 1, "127.0.0.1"]] * 2
    fit(frame, n_estimators=1000, callbacks=[lambda progress: True])
    assert set(ranks_of(frame)["process"]) == set(ranks["process"])
    assert [each for each in threading.enumerate() if each.name == "distmargin"] == []


def test_strangers_cannot_connect(frame):
    def program(data, collective, threads):
        import psutil

        mine = psutil.Process().net_connections()
        yield [each.laddr for each in mine if each.status == psutil.CONN_LISTEN]
        collective._mailbox.receive(collective.rank, 0)  # until the driver ends the attempt

    attempt = engine_for(Part(frame, "label"), None, None).attempt(program)
    ((host, port),) = next(attempt)
    assert host == "127.0.0.1"
    keyless = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    keyless.check_hostname, keyless.verify_mode = False, ssl.CERT_NONE
    with (
        keyless.wrap_socket(socket.create_connection((host, port), 30)) as connection,
        pytest.raises(OSError, match=r"(?i)certificate required|reset"),
    ):
        connection.recv(1)
    attempt.close()
