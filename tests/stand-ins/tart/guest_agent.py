"""`ip` and `exec`, which ask a running guest.

Every call loads this, so slow modules are imported where they are used.
"""

import os
import signal
import sys
import time
from argparse import Namespace
from typing import IO

from home import FOREIGN, Refusal, Vm, control


def has_agent(vm: Vm) -> bool:
    return vm.pid() is not None and vm.lease.exists() and control("no-guest-agent") is None


def resolves(vm: Vm, resolver: str) -> bool:
    if resolver == "agent":
        return has_agent(vm)
    network = vm.lease.read_text() if vm.lease.exists() else None
    if resolver == "arp":
        return network in ("shared", "bridged") and vm.pid() is not None
    # A lease outlives its VM.
    return network in ("shared", "softnet")


def ip(args: Namespace) -> None:
    vm = Vm.open(args.name)
    for _ in range(max(args.wait, 1)):
        address = control("ip")
        if address != "" and resolves(vm, args.resolver):
            print(address or "127.0.0.1")
            return
        time.sleep(1)
    raise Refusal("no IP address found" + ("" if vm.pid() else ", is your VM running?"))


def sudo(vm: Vm, command: list[str]) -> None:
    """Commands run on this machine, which must not be what shuts down."""
    if command not in (["-n", "true"], ["-n", "shutdown", "-h", "now"]):
        raise NotImplementedError("sudo only shuts its guest down")
    if "shutdown" in command and control("ignore-shutdown") is None:
        (vm.folder / "event").write_text("poweroff")


def relay(source: IO[bytes] | None, target: int) -> None:
    with open(target, "wb", closefd=False) as stream:
        while source is not None and (data := os.read(source.fileno(), 4096)):
            stream.write(data)
            stream.flush()


def execute(args: Namespace) -> None:
    from subprocess import DEVNULL, PIPE, Popen
    from threading import Thread

    if not args.command:
        raise Refusal("Error: Missing expected argument '<command> ...'\nUsage: tart exec", 64)
    vm = Vm.open(args.name)
    vm.running_pid()
    if not has_agent(vm):
        cause = f"{FOREIGN}, is the Tart Guest Agent running?"
        raise Refusal(f"Failed to connect to the VM using its control socket: {cause}")
    if args.t and not sys.stdout.isatty():
        print(f"{FOREIGN}: failed to get terminal size", file=sys.stderr)
        os.abort()
    if args.command[0] == "sudo":
        sudo(vm, args.command[1:])
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    stdin = None if args.i else DEVNULL
    env = {"PATH": os.defpath, "HOME": str(vm.folder), "TMPDIR": str(vm.folder)}
    try:
        child = Popen(args.command, stdin=stdin, stdout=PIPE, stderr=PIPE, cwd=vm.folder, env=env)
    except FileNotFoundError:
        raise Refusal(f"Error: {FOREIGN}") from None
    # The guest agent reports an exit only once both streams have closed.
    errors = Thread(target=relay, args=(child.stderr, 2))
    errors.start()
    relay(child.stdout, 1)
    errors.join()
    sys.exit(max(child.wait(), -1))
