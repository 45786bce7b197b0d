"""A cluster of real shoal agents, with TLS, full sync and the `sim` provider."""

import json
import ssl
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from shutil import copytree

from client import HOST, Client, Endpoint, StatusError, post_all, wait_for
from processes import Processes, binary, processes

FIRST_PORT = 7440
ROOMY = "capacity = { cpu = 1000000, memory = '1000TiB' }\n"
SIM = ROOMY + "[providers.sim]\n"
PLACE = "/api/v1/vms?wait=placed"
SIZE = {"cpu": 1, "memory": 128}


class Agents:
    """Get one from `cluster()`."""

    def __init__(self, group: Processes) -> None:
        self.group = group
        self.endpoints: list[Endpoint] = []

    def folder(self, agent: int) -> Path:
        return self.group.folder / f"agent{agent}"

    def add(self, keys: str) -> None:
        agent, founder = len(self.endpoints), self.folder(0)
        folder, port = self.folder(agent), FIRST_PORT + agent
        folder.mkdir(0o700)
        (folder / "agent.toml").write_text(
            f"name = '{folder.name}'\nlisten = '{HOST}:{port}'\n{keys}"
        )
        if agent:
            invitation = json.loads(self.client(0).post("/api/v1/invitations", {}))
            self._command(agent, "join", invitation["token"])
            # Or every agent would compile the same plugins again, on the same few cores.
            copytree(founder / "compiled", folder / "compiled", dirs_exist_ok=True)
        else:
            self._command(agent, "init")
        tls = (
            self.endpoints[0].tls
            if agent
            else ssl.create_default_context(cafile=founder / "ca.pem")
        )
        token = (founder / "admin.token").read_text().strip()
        self.endpoints.append(Endpoint(port, tls, {"Authorization": f"Bearer {token}"}))
        self.start(agent)

    def start(self, agent: int) -> None:
        """Returns once it takes work."""
        self.group.start(f"agent{agent}", "shoal", "agent", "--dir", str(self.folder(agent)))
        with closing(self.client(agent)) as client:
            wait_for(f"agent{agent}", lambda: client.open("GET", "/readyz").read(), 300)

    def client(self, agent: int) -> Client:
        return Client(self.endpoints[agent])

    def metrics(self, agent: int) -> dict[str, float]:
        with closing(self.client(agent)) as client:
            lines = client.open("GET", "/metrics").read().decode().splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name.removeprefix("shoal_"): float(value) for name, value in pairs}

    def await_everywhere(self, what: str, holds: Callable[[dict[str, float]], bool]) -> None:
        """Polls each agent's metrics, the more slowly the more a poll costs."""
        for agent in range(len(self.endpoints)):

            def probe(agent: int = agent) -> bool:
                start = time.perf_counter()
                if holds(self.metrics(agent)):
                    return True
                time.sleep(10 * (time.perf_counter() - start))
                return False

            wait_for(what, probe, 600)

    def await_running(self, count: int) -> None:
        self.await_everywhere(f"{count} VMs", lambda all: all['vms{phase="running"}'] == count)

    def _command(self, agent: int, *words: str) -> None:
        command = [binary("shoal"), "--dir", str(self.folder(agent)), *words]
        environment = {"HOME": str(self.group.folder)}
        subprocess.run(command, check=True, capture_output=True, env=environment)


@contextmanager
def cluster(count: int = 3, keys: Callable[[int], str] = lambda _: SIM) -> Iterator[Agents]:
    """Yields agents that all see each other."""
    with processes() as group:
        agents = Agents(group)
        for agent in range(count):
            agents.add(keys(agent))
        agents.await_everywhere("the cluster", lambda all: all["members_in_sight"] == count)
        yield agents


def place(client: Client, name: str) -> None:
    if not (status := json.loads(client.post(PLACE, {"name": name, **SIZE}))["status"])["host"]:
        raise StatusError(f"{name} was not placed: {status['message']}")


def place_all(agents: Agents, names: Sequence[str]) -> None:
    """Through every agent at once."""
    replies = post_all(agents.endpoints, PLACE, [{"name": name, **SIZE} for name in names])
    if unplaced := [reply for reply in replies if b'"host":null' in reply]:
        raise StatusError(f"{len(unplaced)} were not placed, such as {unplaced[0]!r}")
