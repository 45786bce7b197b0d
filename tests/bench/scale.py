"""shoal alone: many VMs on three agents, many agents, and how well agents place at once."""

import json
import random
import time
from collections.abc import Iterator
from contextlib import closing

from agents import PLACE, SIZE, Agents, cluster, place, place_all
from client import Client, post_all
from measures import SIZES, Figures, latency, throughput

FILLER_POOL = 5000
# An agent gives memory and disk back once a minute.
TIDYING_S = 130
# After a start, it looks at each of its VMs.
RESUMING_S = 30


def cost(agents: Agents, prefix: str, present: int) -> Figures:
    """Of placing beside so many VMs, once those have settled."""
    agents.await_running(present)
    client, names = agents.client(0), [f"{prefix}-burst{n}" for n in range(SIZES.burst)]
    figures = latency(lambda number: place(client, f"{prefix}{number}"))
    return figures | throughput(agents.group, lambda: place_all(agents, names))


def footprint(agents: Agents) -> tuple[float, float]:
    """The most MiB that any agent has in memory, and in its database."""
    files = (agents.folder(n).glob("shoal.db*") for n in range(len(agents.endpoints)))
    disk = max(sum(file.stat().st_size for file in each) for each in files)
    return max(agents.group.rss_mib().values()), disk / 2**20


def peak_mib(agents: Agents, seconds: int) -> float:
    """The most memory that any agent has in so long."""
    samples = [footprint(agents)[0]]
    for _ in range(seconds):
        time.sleep(1)
        samples.append(footprint(agents)[0])
    return max(samples)


def fill(agents: Agents, present: int, wanted: int) -> Iterator[str]:
    """By pools, which is the quickest way. Yields their names."""
    for first in range(present, wanted, FILLER_POOL):
        count = min(FILLER_POOL, wanted - first)
        pool = {"name": f"filler{first}", "replicas": count, "template": SIZE}
        with closing(agents.client(0)) as client:
            client.post("/api/v1/pools", pool)
        agents.await_running(first + count)
        yield f"filler{first}"


def delete_all(agents: Agents, pools: list[str]) -> None:
    client = agents.client(0)
    for pool in pools:
        client.open("DELETE", f"/api/v1/pools/{pool}").read()
    measured = SIZES.warm_up + SIZES.sequential
    for prefix in ("few", "many"):
        names = [f"{prefix}{n}" for n in range(measured)]
        for name in names + [f"{prefix}-burst{n}" for n in range(SIZES.burst)]:
            client.open("DELETE", f"/api/v1/vms/{name}").read()
    agents.await_everywhere(
        "no VMs", lambda all: not any(v for k, v in all.items() if "vms{p" in k)
    )


def many_vms() -> Figures:
    measured, few = SIZES.warm_up + SIZES.sequential + SIZES.burst, SIZES.vms // 100
    with cluster() as agents:
        pools = list(fill(agents, 0, few))
        before = cost(agents, "few", few)
        pools += fill(agents, few + measured, SIZES.vms)
        after = cost(agents, "many", SIZES.vms)
        agents.await_running(SIZES.vms + measured)
        (memory, disk), client = footprint(agents), agents.client(0)
        page = latency(lambda _: client.open("GET", "/api/v1/vms?limit=100").read())["p50_ms"]
        agents.group.kill("agent2")
        start = time.perf_counter()
        agents.start(2)
        restart = time.perf_counter() - start
        restarted = peak_mib(agents, RESUMING_S if SIZES.vms > FILLER_POOL else 0)
        delete_all(agents, pools)
        time.sleep(TIDYING_S if SIZES.vms > FILLER_POOL else 0)
        memory_after, disk_after = footprint(agents)
    return {
        "latency_ratio": after["p50_ms"] / before["p50_ms"],
        "cpu_ratio": after["cpu_ms"] / before["cpu_ms"],
        "full_mib": memory,
        "full_disk_mib": disk,
        "page_ms": page,
        "restart_s": restart,
        "restarted_mib": restarted,
        "emptied_mib": memory_after,
        "emptied_disk_mib": disk_after,
    }


def many_agents() -> Figures:
    start = time.perf_counter()
    with cluster(SIZES.agents) as agents:
        formed, client = time.perf_counter() - start, agents.client(0)
        placed = latency(lambda number: place(client, f"vm{number}"))["p50_ms"]
        agents.await_running(SIZES.warm_up + SIZES.sequential)
        swaps = [swap(agents, policy) for policy in ("binpack", "spread", "binpack")]
    return {"form_s": formed, "crowd_p50_ms": placed, "cold_swap_s": swaps[0], "swap_s": swaps[2]}


def swap(agents: Agents, policy: str) -> float:
    client, start = Client(agents.endpoints[0], 300), time.perf_counter()
    reply = json.load(client.open("PUT", "/api/v1/policy", {"name": policy}))
    if not all(agent["current"] for agent in reply["status"]["agents"]):
        raise RuntimeError(f"not every agent uses {policy}")
    return time.perf_counter() - start


def placed_counts(policy: str, cpus: int, sizes: list[int], *, at_once: bool) -> list[int]:
    """How many VMs each host gets. One agent that takes them in turn knows all there is to know."""
    keys = f"capacity = {{ cpu = {cpus}, memory = '1TiB' }}\n[providers.sim]\n"
    bodies = [{"name": f"vm{n}", "cpu": cpu, "memory": 128} for n, cpu in enumerate(sizes)]
    with cluster(SIZES.placers, lambda _: keys) as agents:
        client = agents.client(0)
        swap(agents, policy)
        if at_once:
            post_all(agents.endpoints, PLACE, bodies)
        else:
            for body in bodies:
                client.post(PLACE, body)
        agents.await_running(len(bodies))
        hosts = agents.client(0).get("/api/v1/hosts")["items"]
        return [host["status"]["vms"] for host in hosts]


def quality(cpus: int, prefix: str = "") -> Figures:
    """With the hosts two thirds full: the fullest under `spread`, and how many `binpack` uses."""
    sizes = random.Random(1).choices([1, 2, 4], k=SIZES.placers * cpus * 2 // 7)
    spread, packed = (
        [placed_counts(policy, cpus, sizes, at_once=at_once) for at_once in (True, False)]
        for policy in ("spread", "binpack")
    )
    used = [sum(map(bool, counts)) for counts in packed]
    return {
        f"{prefix}spread_ratio": max(spread[0]) / max(spread[1]),
        f"{prefix}binpack_ratio": used[0] / used[1],
    }


def measure() -> Iterator[Figures]:
    yield quality(200)
    yield quality(28, "small_")
    yield many_agents()
    yield many_vms()
