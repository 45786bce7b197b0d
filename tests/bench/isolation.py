"""Invariant: no process starts and no connection opens unless loopback is the only network."""

import os
import socket
import subprocess
import sys

_OUTER_NETWORK = "SHOAL_BENCH_OUTER_NETWORK"


def enter_namespace() -> None:
    """Re-executes this program in a new network namespace, then brings loopback up."""
    network = os.readlink("/proc/self/ns/net")
    if os.environ.get(_OUTER_NETWORK, network) == network:
        os.environ[_OUTER_NETWORK] = network
        # Not being uid 0 in there stops Nomad from creating cgroups and mounts on the host.
        user = ["--map-user=1000", "--map-group=1000", "--keep-caps"]
        os.execvp("unshare", ["unshare", "--net", *user, sys.executable, *sys.orig_argv[1:]])
    require_isolation()
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def require_isolation() -> None:
    if _OUTER_NETWORK not in os.environ or [n for _, n in socket.if_nameindex()] != ["lo"]:
        sys.exit("refusing to run outside a network namespace that has only loopback")
