"""How each figure is taken, the same for every system."""

import itertools
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass

from client import REQUEST_ERRORS, Client, Endpoint
from processes import Processes

Figures = dict[str, float]


@dataclass
class Sizes:
    sequential: int = 200
    warm_up: int = 10
    burst: int = 2000
    hosts: int = 1000
    settling_s: float = 10
    # It covers the work that a system does once a minute.
    idle_s: float = 60
    # How long placements must go on after a fault, once they have resumed.
    aftermath_s: float = 2
    vms: int = 100_000
    agents: int = 50
    placers: int = 10

    def shrink(self) -> None:
        """Just enough to show that every measure still works."""
        self.sequential, self.burst, self.hosts = 10, 50, 9
        self.settling_s, self.idle_s, self.aftermath_s = 0, 0.5, 0.2
        self.vms, self.agents, self.placers = 200, 4, 2


SIZES = Sizes()
ARRIVAL_GAP_S = 0.025
LONGEST_OUTAGE_S = 30


def percentile(samples: Iterable[float], percent: float) -> float:
    """Nearest rank: p99 of 200 samples is the third largest."""
    ordered = sorted(samples)
    return ordered[math.ceil(len(ordered) * percent / 100) - 1]


def latency(action: Callable[[int], object]) -> Figures:
    """Times calls one after another, after a few that are not counted."""
    samples = []
    for number in range(SIZES.warm_up + SIZES.sequential):
        start = time.perf_counter()
        action(number)
        samples.append((time.perf_counter() - start) * 1000)
    return {f"p{p}_ms": percentile(samples[SIZES.warm_up :], p) for p in (50, 99)}


def throughput(
    group: Processes, place_burst: Callable[[], object], settle: Callable[[], object] = lambda: None
) -> Figures:
    """Times one call that places a burst. What `settle` waits for counts only as CPU."""
    start, cpu = time.perf_counter(), group.cpu_s()
    place_burst()
    took = time.perf_counter() - start
    settle()
    return {"per_s": SIZES.burst / took, "cpu_ms": (group.cpu_s() - cpu) * 1000 / SIZES.burst}


def idle(group: Processes) -> Figures:
    """For each process: CPU over a rest, and the most memory after it."""
    time.sleep(SIZES.settling_s)
    cpu = group.cpu_s()
    time.sleep(SIZES.idle_s)
    percent = (group.cpu_s() - cpu) / SIZES.idle_s * 100 / len(group.running)
    return {"idle_mib": max(group.rss_mib().values()), "idle_percent": percent}


def outage(
    to: Endpoint, place: Callable[[Client, str], object], pid: int, fault: signal.Signals
) -> tuple[float, int]:
    """The longest time with no placement, while requests keep arriving and a process is struck;
    and how many of those requests had not succeeded a moment after the last.

    Each request has a connection of its own, since one that is held up must not hold up the next.
    """
    placed: list[float] = []

    def request(number: int) -> None:
        with closing(Client(to, LONGEST_OUTAGE_S)) as client, suppress(*REQUEST_ERRORS):
            place(client, f"arrival{number}")
            placed.append(time.perf_counter())

    began, struck = time.perf_counter(), math.inf
    for sent in itertools.count():
        now = time.perf_counter()
        if struck == math.inf and len(placed) >= SIZES.warm_up:
            os.kill(pid, fault)
            struck = now
        elif struck == math.inf and now > began + LONGEST_OUTAGE_S:
            raise TimeoutError("nothing was being placed, even before the fault")
        # Those that end just after the fault may have been past it.
        resumed = next((at for at in placed if at > struck + 0.1), math.inf)
        if now > resumed + SIZES.aftermath_s or now > struck + LONGEST_OUTAGE_S:
            break
        threading.Thread(target=request, args=[sent], daemon=True).start()
        time.sleep(ARRIVAL_GAP_S)
    times = [struck, *sorted(at for at in placed if at > struck), now]
    time.sleep(SIZES.aftermath_s)
    return max(later - earlier for earlier, later in itertools.pairwise(times)), sent - len(placed)


def outages(measure: Callable[[signal.Signals], tuple[float, int]]) -> Figures:
    (killed, after_kill), (frozen, after_freeze) = measure(signal.SIGKILL), measure(signal.SIGSTOP)
    return {"killed_s": killed, "frozen_s": frozen, "unplaced": after_kill + after_freeze}
