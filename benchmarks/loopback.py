"""A Dask cluster of one-thread processes on this machine."""

from contextlib import contextmanager


@contextmanager
def dask_client(workers):
    from distributed import Client, LocalCluster

    local = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=workers, **local) as cluster, Client(cluster) as client:
        yield client
