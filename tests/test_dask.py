"""Jobs on a real Dask cluster on loopback, with a worker killed midway."""

import contextlib
import logging
import os
import signal
import threading
import time

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_task_stream

import cvxnn
from cvxnn.cli import main
from cvxnn.cluster import SoftKMeans
from tests.landscape.brute_force import teacher


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


@contextlib.contextmanager
def a_worker_killed(client):
    """Kill a worker as soon as it has been given work."""
    client.wait_for_workers(2)
    address, pid = next(iter(client.run(os.getpid).items()))
    done, killed = threading.Event(), []

    def watch():
        while not (killed or done.is_set()):
            if client.processing()[address]:
                os.kill(pid, signal.SIGKILL)
                killed.append(pid)
            time.sleep(0.005)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
    assert killed, "the job ended before any worker was killed"


def test_a_batch_survives_a_killed_worker(client, plant, plant_rows):
    problem, contexts = cvxnn.Problem(plant, objective="cost"), plant_rows[:, 2:].repeat(10, axis=0)
    expected = problem.minimize_batch(contexts, threads=1)
    with a_worker_killed(client):
        results = problem.minimize_batch(contexts, executor=client)
    np.testing.assert_allclose([r.value for r in results], [r.value for r in expected], atol=1e-12)
    assert all(result.status == "optimal" for result in results)
    assert all(cvxnn.check(result) for result in results[::100])


def test_solve_takes_a_scheduler(client, plant, plant_rows, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    plant.save("plant")
    pd.DataFrame(plant_rows[:40, 2:], columns=["load", "heat"]).to_csv("log.csv", index=False)
    command = ["solve", "plant", "--objective", "cost", "--contexts", "log.csv", "--out"]
    assert (
        main([*command, "here.csv"])
        == main([*command, "there.csv", "--scheduler", client.scheduler.address])
        == 0
    )
    pd.testing.assert_frame_equal(pd.read_csv("here.csv"), pd.read_csv("there.csv"), atol=1e-10)
    assert main([*command, "none.csv", "--scheduler", "nonsense://127.0.0.1:1"]) == 2
    assert "Cannot reach a Dask scheduler" in capsys.readouterr().err


def test_restarts_survive_a_killed_worker(client):
    X = np.random.default_rng(0).normal(size=(400, 3))
    model = SoftKMeans(12, n_init=40, search=0.1, random_state=0, threads=1)
    expected = model.fit(X).cluster_centers_
    with a_worker_killed(client):
        np.testing.assert_allclose(model.fit(X, executor=client).cluster_centers_, expected, atol=1e-12)
    np.testing.assert_array_equal(model.set_params(threads=2).fit(X).cluster_centers_, expected)


def test_a_search_survives_a_killed_worker(client):
    X, y = teacher(30, 2, 3, 0.3, 1)
    expected = cvxnn.landscape.global_optimum(X, y, 3, threads=1)
    with a_worker_killed(client):
        result = cvxnn.landscape.global_optimum(X, y, 3, executor=client, certificate=True)
    assert (result.status, result.notes) == ("optimal", ())
    assert result.bound <= expected.value == pytest.approx(result.value, rel=1e-7)
    assert result.certificate.check().status == "optimal"


def test_landscape_takes_a_scheduler(client, tmp_path, capsys):
    X, y = teacher(30, 2, 3, 0.3, 1)
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y}).to_csv(tmp_path / "t.csv", index=False)
    command = ["landscape", "solve", str(tmp_path / "t.csv"), "--target", "y", "--neurons", "3"]
    with get_task_stream(client) as tasks:
        assert main([*command, "--scheduler", client.scheduler.address]) == 0
    assert tasks.data
    assert "Status: optimal" in capsys.readouterr().out
