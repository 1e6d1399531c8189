"""Starting workers on this machine."""

from typing import Any

from distributed import LocalCluster


def local_cluster(n_workers: int, **options: Any) -> Any:
    """A `LocalCluster` that listens on loopback alone, and has no dashboard."""
    # With no dashboard the scheduler still serves HTTP, and would ask for port 8787.
    http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(n_workers=n_workers, host="127.0.0.1", scheduler_kwargs=http, **options)
