"""Writes that survive a kill or a power cut: synced, then renamed into place."""

import asyncio
import os
import re
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b
from pathlib import Path
from typing import Any

import zarr
from zarr.storage import LocalStore


def write_file(path: Path, content: bytes) -> None:
    """Replace a file so that it holds, at every instant, either its old or its new content."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class DurableStore(LocalStore):
    """Zarr's local store never syncs, so a status could reach the disk before its values."""

    async def set(self, key: str, value: Any) -> None:
        await asyncio.to_thread(write_file, self.root / key, value.to_bytes())


def current(path: Path) -> Path:
    """The folder that holds `path`'s content, even if `replacing` was killed between renames."""
    previous = path.with_name(f".{path.name}.old")
    return previous if previous.exists() and not path.exists() else path


def recover(path: Path) -> None:
    """Clear up after a `replacing` that was cut short."""
    if current(path) != path:
        current(path).rename(path)
    for suffix in ("old", "new"):
        shutil.rmtree(path.with_name(f".{path.name}.{suffix}"), ignore_errors=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a new folder to fill, which then takes the place of `path`."""
    recover(path)
    draft = path.with_name(f".{path.name}.new")
    try:
        draft.mkdir()
        yield draft
        sync_folder(draft)
        if path.exists():
            path.rename(path.with_name(f".{path.name}.old"))
        draft.rename(path)
        sync_folder(path.parent)
    finally:
        recover(path)


def consolidate(store: LocalStore) -> None:
    """Gather the metadata into the root, without which `xarray.open_zarr` warns."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(store)


def node_name(name: str) -> str:
    """`name` as a Zarr node's or a file's name: what a path would interpret is percent-encoded."""
    unsafe = r"[/\\]|%(?=[0-9A-F]{2})|^\.|^_(?=_)|^z(?=arr\.json$)"
    encoded = re.sub(unsafe, lambda match: f"%{ord(match[0]):02X}", name)
    if len(encoded.encode()) > 200:
        return f"{encoded[:40]}-{blake2b(name.encode(), digest_size=6).hexdigest()}"
    return encoded
