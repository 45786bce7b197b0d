"""The least that a placement could take on this machine, given what the guarantees need."""

import os
import socket
import tempfile
from collections.abc import Iterator

from agents import cluster
from client import HOST
from measures import Figures, latency

# In series: the first keeper, the other keepers, and the host.
SYNCS = 3
# The hold, the first keeper, the others, and the admission.
PEER_TRIPS = 4


def sync_ms() -> float:
    """Overwriting 4 KiB and syncing it, as a log that is reused does."""
    with tempfile.TemporaryFile(buffering=0) as file:

        def write(_: int) -> None:
            os.pwrite(file.fileno(), bytes(4096), 0)
            os.fdatasync(file.fileno())

        return latency(write)["p50_ms"]


def trip_ms() -> float:
    """One byte to another process and back, over plain TCP."""
    with socket.create_server((HOST, 0)) as listener:
        if not (child := os.fork()):
            far = listener.accept()[0]
            while far.send(far.recv(1)):
                pass
            os._exit(0)
        with socket.create_connection(listener.getsockname()) as near:
            figures = latency(lambda _: near.send(b".") and near.recv(1))
    os.waitpid(child, 0)
    return figures["p50_ms"]


def measure() -> Iterator[Figures]:
    with cluster(1) as agents:
        client = agents.client(0)
        request = latency(lambda _: client.open("GET", "/healthz").read())["p50_ms"]
    sync, trip = sync_ms(), trip_ms()
    floor = request + SYNCS * sync + PEER_TRIPS * trip
    yield {"request_ms": request, "sync_ms": sync, "trip_ms": trip, "floor_ms": floor}
