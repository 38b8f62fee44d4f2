"""The backend for a Dask scheduler that the user has started, and that is left running."""

import json
from contextlib import suppress
from pathlib import Path

from distributed import Client

from pipeline.backend import Progress
from pipeline.errors import HalsimError

CONNECT_SECONDS = 10.0


class SchedulerBackend:
    """`address` is like tls://host:8786, or the path of a scheduler file.

    TLS credentials come from Dask's configuration, as for any client.
    """

    def __init__(self, address: str | Path) -> None:
        self.address = _address(str(address))
        # A wrong address should not wait for the study's checks, which may have to compile it.
        self._join().close()

    def connect(self, progress: Progress) -> Client:
        return self._join()

    def update(self, progress: Progress) -> str | None:
        return None

    def _join(self) -> Client:
        try:
            return Client(self.address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError, KeyError, RuntimeError) as error:
            cause = error.__cause__ or error
            raise HalsimError(
                f"Cannot reach a Dask scheduler at {self.address}: {str(cause) or repr(cause)}\n"
                "Check that it is running. If it uses TLS, the address starts with tls:// and "
                "Dask's configuration names the credentials, under distributed.comm.tls."
            ) from None


def _address(given: str) -> str:
    if (file := Path(given).expanduser()).is_file():
        with suppress(ValueError, KeyError, TypeError):
            return str(json.loads(file.read_bytes())["address"])
    elif ":" in given:
        return given
    raise HalsimError(
        f"The scheduler {given!r} is neither a Dask scheduler file nor an address like "
        "tcp://host:8786."
    )
