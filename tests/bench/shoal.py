"""Measures three shoal agents.

"Placed" means that a host has admitted the VM and the reply has said so.
"""

import signal
from collections.abc import Iterator

from agents import ROOMY, SIZE, Agents, cluster, place, place_all
from client import wait_for
from measures import SIZES, Figures, idle, latency, outage, outages, throughput

AGENTS = range(3)


def one_at_a_time() -> Figures:
    with cluster() as agents:
        client = agents.client(0)
        return latency(lambda number: place(client, f"vm{number}"))


def burst(agents: Agents, first: int = 0) -> Figures:
    """The CPU includes starting each VM and telling every agent of that."""
    names = [f"vm{number}" for number in range(first, first + SIZES.burst)]
    return throughput(
        agents.group,
        lambda: place_all(agents, names),
        lambda: agents.await_running(first + SIZES.burst),
    )


def many_requests() -> Figures:
    with cluster() as agents:
        return burst(agents)


def one_pool() -> Figures:
    with cluster() as agents:

        def is_placed() -> bool:
            counts = agents.metrics(0)
            return (
                sum(counts[f'vms{{phase="{it}"}}'] for it in ("starting", "running")) == SIZES.burst
            )

        def place_pool() -> None:
            pool = {"name": "vms", "replicas": SIZES.burst, "template": SIZE}
            agents.client(0).post("/api/v1/pools", pool)
            wait_for("the pool", is_placed)

        return {"pool_per_s": throughput(agents.group, place_pool)["per_s"]}


def decision() -> Figures:
    """By the agent's own clock, as kube-scheduler's is. Most hosts are remotes."""

    def remotes(agent: int) -> str:
        numbers = range(len(AGENTS) + agent, SIZES.hosts, len(AGENTS))
        tables = (f"[remotes.host{number}]\nplugin = 'sim'\n{ROOMY}" for number in numbers)
        return f"{ROOMY}[providers.sim]\n{''.join(tables)}"

    def are_all_ready(counts: dict[str, float]) -> bool:
        return (
            sum(n for key, n in counts.items() if key.startswith("provider_ready")) == SIZES.hosts
        )

    with cluster(keys=remotes) as agents:
        agents.await_everywhere("every host", are_all_ready)
        client = agents.client(0)
        latency(lambda number: place(client, f"vm{number}"))
        if len(client.get(f"/api/v1/vms/vm{SIZES.sequential}/decision")["hosts"]) != SIZES.hosts:
            raise RuntimeError("not every host was considered")
        counts = agents.metrics(0)
        return {"decision_ms": counts["ranking_seconds_total"] / counts["rankings_total"] * 1000}


def footprint() -> Figures:
    with cluster() as agents:
        for agent in AGENTS:
            place(agents.client(agent), f"first{agent}")
        return idle(agents.group)


def failover(fault: signal.Signals) -> tuple[float, int]:
    """No agent is special, so either of the two that the client does not call will do."""
    with cluster() as agents:
        return outage(agents.endpoints[0], place, agents.group.running["agent1"].pid, fault)


def measure() -> Iterator[Figures]:
    yield one_at_a_time()
    yield many_requests()
    yield one_pool()
    yield decision()
    yield footprint()
    yield outages(failover)
