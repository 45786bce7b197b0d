"""Measures how fast three Nomad servers, with Raft on disk, place workloads.

"Placed" means that the allocation is committed and a blocking query has returned it.
"""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from client import CONNECTIONS, HOST, Client, Endpoint, post_all, wait_for
from measures import SIZES, Figures, idle, latency, outage, outages, throughput
from processes import Processes, processes

SERVERS = range(3)
NEVER_PROBE = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
# A node slows Nomad down as it fills, so a burst gets many.
BURST_NODES = 32


def ports(agent: int) -> dict[str, int]:
    return {"http": 4600 + agent, "rpc": 4700 + agent, "serf": 4800 + agent}


def endpoint(agent: int) -> Endpoint:
    return Endpoint(ports(agent)["http"])


def start_agent(group: Processes, agent: int, *, server: bool, client: bool) -> None:
    name = f"agent{agent}"
    config = {
        "name": name,
        "data_dir": str(group.folder / name),
        "bind_addr": HOST,
        "ports": ports(agent),
        "advertise": {kind: f"{HOST}:{port}" for kind, port in ports(agent).items()},
        "log_level": "WARN",
        # Requests pile up while there is no leader.
        "limits": {"http_max_conns_per_client": 0},
        "disable_update_check": True,
        "consul": {"auto_advertise": False, "server_auto_join": False, "client_auto_join": False},
        "server": {
            "enabled": server,
            "bootstrap_expect": len(SERVERS),
            "raft_multiplier": 1,
            "raft_boltdb": {"no_freelist_sync": True},
            "enable_event_broker": False,
            # Keeps a node eligible after its client has been killed.
            "heartbeat_grace": "1h",
            "default_scheduler_config": {"scheduler_algorithm": "spread"},
            "server_join": {
                "retry_join": [f"{HOST}:{ports(n)['serf']}" for n in SERVERS if n != agent],
                "retry_interval": "100ms",
            },
        },
        "client": {
            "enabled": client,
            "servers": [f"{HOST}:{ports(n)['rpc']}" for n in SERVERS],
            "network_interface": "lo",
            "cpu_total_compute": 10_000_000,
            "memory_total_mb": 10_000_000,
            "gc_max_allocs": 10_000,
            "options": {"fingerprint.denylist": NEVER_PROBE, "driver.allowlist": "mock_driver"},
        },
    }
    group.start(name, "nomad", "agent", "-config", group.write_json(f"{name}.json", config))


def find_leader() -> int:
    client = Client(endpoint(0))
    address = wait_for("a leader", lambda: client.get("/v1/status/leader?stale"))
    return next(n for n in SERVERS if address == f"{HOST}:{ports(n)['rpc']}")


def wait_for_keyring(leader: int) -> None:
    """A client that registers before there is a signing key backs off for many seconds."""
    client = Client(endpoint(leader))
    wait_for("the keyring", lambda: client.get("/v1/operator/keyring/keys"))


def wait_for_nodes(leader: int, nodes: int) -> None:
    client = Client(endpoint(leader))

    def ready() -> bool:
        return [node["Status"] for node in client.get("/v1/nodes")] == ["ready"] * nodes

    wait_for(f"{nodes} ready nodes", ready)


@contextmanager
def combined_cluster() -> Iterator[tuple[Processes, int]]:
    """Yields three agents, each a server and a client with the mock driver, and their leader."""
    with processes() as group:
        for agent in SERVERS:
            start_agent(group, agent, server=True, client=True)
        yield group, find_leader()


@contextmanager
def cluster(nodes: int = 3) -> Iterator[tuple[Processes, int]]:
    """Yields three servers and their leader, with nodes that are ready but never run anything.

    The clients are separate processes, killed once they have registered.
    """
    with processes() as group:
        for agent in SERVERS:
            start_agent(group, agent, server=True, client=False)
        leader = find_leader()
        wait_for_keyring(leader)
        clients = range(len(SERVERS), len(SERVERS) + nodes)
        for agent in clients:
            start_agent(group, agent, server=False, client=True)
        wait_for_nodes(leader, nodes)
        for agent in clients:
            group.kill(f"agent{agent}")
        yield group, leader


def job(name: str, count: int = 1) -> dict[str, Any]:
    task = {
        "Name": "vm",
        "Driver": "mock_driver",
        "Config": {"run_for": "1h"},
        "Resources": {"CPU": 100, "MemoryMB": 128},
        "LogConfig": {"Disabled": True, "MaxFiles": 1, "MaxFileSizeMB": 1},
    }
    group = {
        "Name": "vm",
        "Count": count,
        "Tasks": [task],
        "EphemeralDisk": {"SizeMB": 10},
        # No deployment to create and watch.
        "Update": {"MaxParallel": 0},
    }
    return {"Job": {"ID": name, "Type": "service", "TaskGroups": [group]}}


def wait_until_placed(client: Client, name: str, count: int = 1) -> None:
    """Blocks on the job's summary, which changes in the transaction that adds allocations."""
    index = 0
    for _ in range(10):
        summary = client.get(f"/v1/job/{name}/summary?index={index}&wait=5s")
        states = summary["Summary"]["vm"]
        if states["Starting"] + states["Running"] >= count:
            return
        index = summary["ModifyIndex"]
    raise TimeoutError(f"job {name} was not placed")


def place(client: Client, name: str, count: int = 1) -> None:
    client.post("/v1/jobs", job(name, count))
    wait_until_placed(client, name, count)


def schedule_only_on(leader: int) -> None:
    """Stops the followers' schedulers, which must wait to hear of a commit before they act."""
    for agent in SERVERS:
        workers = os.cpu_count() if agent == leader else 0
        config = {"num_schedulers": workers, "enabled_schedulers": ["service", "_core"]}
        Client(endpoint(agent)).open("PUT", "/v1/agent/schedulers/config", config).read()


def one_at_a_time() -> Figures:
    with cluster() as (_, leader):
        schedule_only_on(leader)
        client = Client(endpoint(leader))
        return latency(lambda number: place(client, f"vm{number}"))


def require_burst_placed(client: Client) -> None:
    if (placed := len(client.get("/v1/allocations?task_states=false"))) != SIZES.burst:
        raise RuntimeError(f"expected {SIZES.burst} allocations, found {placed}")


def many_jobs() -> Figures:
    names = [f"vm{number}" for number in range(SIZES.burst)]
    jobs = [job(name) for name in names]
    with cluster(BURST_NODES) as (group, leader):
        client = Client(endpoint(leader))

        def place_burst() -> None:
            post_all([endpoint(leader)], "/v1/jobs", jobs)
            # Jobs are taken in order, so asking after every one would only add load.
            for name in names[-2 * CONNECTIONS :]:
                wait_until_placed(client, name)

        figures = throughput(group, place_burst)
        require_burst_placed(client)
        return figures


def one_job() -> Figures:
    with cluster(BURST_NODES) as (group, leader):
        client = Client(endpoint(leader))
        figures = throughput(group, lambda: place(client, "vms", SIZES.burst))
        require_burst_placed(client)
        return {"pool_per_s": figures["per_s"]}


def footprint() -> Figures:
    with combined_cluster() as (group, leader):
        place(Client(endpoint(leader)), "first")
        return idle(group)


def failover(fault: signal.Signals) -> tuple[float, int]:
    """The leader is the worst server to lose."""
    with cluster() as (group, leader):
        follower = endpoint((leader + 1) % len(SERVERS))
        return outage(follower, place, group.running[f"agent{leader}"].pid, fault)


def measure() -> Iterator[Figures]:
    yield one_at_a_time()
    yield many_jobs()
    yield one_job()
    yield footprint()
    yield outages(failover)
