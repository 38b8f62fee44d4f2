"""Where batches run: the interface to a Dask cluster, and the local one."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Progress:
    """A run's replicates, the seconds that one worker would need for the rest, and its workers."""

    total: int
    left: int
    failed: int
    seconds_left: float
    workers: int


class Backend(Protocol):
    """A source of Dask workers."""

    def connect(self, progress: Progress) -> AbstractContextManager["Client"]:
        """Start or join the cluster. Called once, after all checks, and only if there is work."""

    def update(self, progress: Progress) -> str | None:
        """Called about once a second: scale, return a note for the progress bar, or raise."""


@dataclass
class GivenClient:
    """A cluster that belongs to the caller, and is left running."""

    client: "Client"

    def connect(self, progress: Progress) -> AbstractContextManager["Client"]:
        return nullcontext(self.client)

    def update(self, progress: Progress) -> str | None:
        return None


@dataclass
class LocalBackend:
    """A Dask cluster on this machine, with one replicate process for each of `workers`.

    Replicates run in child processes on any cluster, so Dask's own scheduler and worker can stay
    in the driver. They then start at once, need no `__main__` guard in a script, and open no port
    that would take code from the machine's other users.
    """

    workers: int

    @contextmanager
    def connect(self, progress: Progress) -> Iterator["Client"]:
        import dask
        from distributed import Client, Scheduler, SpecCluster, Worker
        from distributed.comm.inproc import global_manager

        settings = {
            "distributed.worker.profile.enabled": False,
            "distributed.admin.tick.limit": "1h",
            "distributed.admin.tick.interval": "500ms",
            "distributed.scheduler.http.routes": [],
            "distributed.worker.http.routes": [],
        }
        # Dask would otherwise label in-process addresses by looking for a route to the internet.
        global_manager._ip = global_manager._ip or "127.0.0.1"
        private = {"protocol": "inproc://", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
        resources = {"nthreads": self.workers, "memory_limit": 0}
        with (
            dask.config.set(settings),
            SpecCluster(
                scheduler={"cls": Scheduler, "options": private},
                workers={"local": {"cls": Worker, "options": private | resources}},
                silence_logs=logging.CRITICAL,
            ) as cluster,
            Client(cluster, set_as_default=False) as client,
        ):
            yield client

    def update(self, progress: Progress) -> str | None:
        return None
