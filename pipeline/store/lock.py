"""One run to a folder, without `flock`, which network file systems do not honour.

A run announces itself with a file in `.lock/` and goes on only if every other file there belongs to
a dead run. On the same machine the process table settles that at once; from another machine, a
file that is no longer touched does.
"""

import json
import os
import random
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote
from uuid import uuid4

import psutil

from pipeline.errors import HalsimError

LOCK = ".lock"
HEARTBEAT_SECONDS = 2.0
SILENCE_SECONDS = 20.0
# A file this old is dead whatever the difference between two machines' clocks.
_LONG_DEAD_SECONDS = 600.0


class Lock:
    """A held lock. `note` is published with each heartbeat, for `halsim status`."""

    def __init__(self, folder: Path) -> None:
        started = round(psutil.Process().create_time())
        name = f"{_machine()}+{os.getpid()}+{started}+{uuid4().hex[:8]}"
        self.path = folder / LOCK / name
        self.note: dict[str, Any] = {}
        self.released = threading.Event()

    def check(self) -> None:
        if not self.path.exists():
            raise HalsimError(
                f"Another run took over {self.path.parents[1]} while this one was suspended."
            )

    def beat(self) -> None:
        while not self.released.wait(HEARTBEAT_SECONDS):
            with suppress(OSError), self.path.open("r+") as file:
                os.utime(file.fileno())
                file.write(json.dumps(self.note).ljust(256))


@contextmanager
def locked(folder: Path) -> Iterator[Lock]:
    lock = Lock(folder)
    threading.Thread(target=lock.beat, daemon=True).start()
    try:
        _acquire(lock)
        yield lock
    finally:
        lock.released.set()
        lock.path.unlink(missing_ok=True)
        with suppress(OSError):
            lock.path.parent.rmdir()


def live_run(folder: Path) -> dict[str, Any] | None:
    """The `holder` of the folder and its latest note, if a run seems to be at work there."""
    for path in (folder / LOCK).glob("*+*+*+*"):
        with suppress(FileNotFoundError):
            alive = _process_is_alive(path)
            if alive or (alive is None and time.time() - path.stat().st_mtime < SILENCE_SECONDS):
                note = {}
                with suppress(ValueError):
                    note = json.loads(path.read_text())
                return {"holder": _holder(path), **note}
    return None


def _acquire(lock: Lock) -> None:
    rival = None
    # Two runs that start together see each other, and both step back for a moment.
    for _ in range(4):
        with suppress(FileNotFoundError):
            lock.path.parent.mkdir(exist_ok=True)
            lock.path.touch()
            others = [path for path in lock.path.parent.glob("*+*+*+*") if path != lock.path]
            if (rival := next(filter(_is_alive, others), None)) is None:
                for path in others:
                    path.unlink(missing_ok=True)
                return
            lock.path.unlink()
        time.sleep(random.SystemRandom().uniform(0.01, 0.15))
    holder = f" ({_holder(rival)})" if rival else ""
    raise HalsimError(
        f"Another run{holder} is writing to {lock.path.parents[1]}. Wait for it, or stop it."
    )


def _is_alive(path: Path) -> bool:
    if (alive := _process_is_alive(path)) is not None:
        return alive
    with suppress(FileNotFoundError):
        first = _touched(path)
        deadline = time.monotonic() + SILENCE_SECONDS
        while time.monotonic() < deadline and time.time() - first < _LONG_DEAD_SECONDS:
            time.sleep(HEARTBEAT_SECONDS / 4)
            if _touched(path) != first:
                return True
    return False


def _touched(path: Path) -> float:
    # Opening the file makes NFS refresh the attributes that it has cached.
    with path.open("rb") as file:
        return os.fstat(file.fileno()).st_mtime


def _process_is_alive(path: Path) -> bool | None:
    """None when this machine's process table cannot tell."""
    machine, pid, started, _ = path.name.split("+")
    if machine != _machine():
        return None
    try:
        process = psutil.Process(int(pid))
        if process.status() == psutil.STATUS_ZOMBIE:
            return False
        return True if abs(process.create_time() - int(started)) < 2 else None
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return None


def _machine() -> str:
    """The host and, since containers may share a host name, its space of process numbers."""
    namespace = Path("/proc/self/ns/pid")
    space = namespace.stat().st_ino if namespace.exists() else 0
    return f"{quote(socket.gethostname(), safe='')}@{space}"


def _holder(path: Path) -> str:
    machine, pid, *_ = path.name.split("+")
    return f"process {pid} on {unquote(machine.partition('@')[0])}"
