"""`run`, and the commands that end the VM that it runs.

Every call loads this, so slow modules are imported where they are used.
"""

import json
import os
import signal
import sys
import time
from argparse import Namespace
from contextlib import suppress
from typing import Any

import devices
from home import FOREIGN, HOME, Refusal, Vm, control, folder_lock

TICK = 0.05
MACOS_GUESTS = 2
LAST_WORDS = {
    "poweroff": "guest has stopped the virtual machine",
    "crash": f"guest has stopped the virtual machine due to error: {FOREIGN}",
    "unplug": "virtual machine's network attachment <VZNetworkDevice: 0x6000002ebbe0> has been "
    'disconnected with error: Error Domain=VZErrorDomain Code=1 "Internal Network Error."',
}


def start(vm: Vm, config: dict[str, Any], args: Namespace) -> None:
    """Takes the lock, and only then learns whether the guest can boot."""
    with folder_lock(HOME):
        # Looking at this VM's own file after it is locked would drop the lock.
        others = [other for other in Vm.all() if other.name != vm.name and other.pid()]
        is_full = sum(other.config()["os"] == "darwin" for other in others) >= MACOS_GUESTS
        if not vm.lock():
            raise Refusal(f'VM "{vm.name}" is already running!', 2)
        time.sleep(4 * TICK)
        if is_full and config["os"] == "darwin":
            names = ", ".join(other.name for other in others)
            limit = "The number of VMs exceeds the system limit"
            print(f"{limit} (other running VMs: {names})", file=sys.stderr)
            # At once, so that the next in line does not count this one.
            os._exit(1)
    if (error := control("boot-error")) is not None:
        raise Refusal(error)
    if args.nested and config["os"] == "darwin":
        raise Refusal("macOS virtual machines do not support nested virtualization")


def boot(vm: Vm, config: dict[str, Any]) -> None:
    deed = "booted"
    if vm.saved_state.exists():
        print("restoring VM state from a snapshot...")
        if json.loads(vm.saved_state.read_text()) != config:
            raise Refusal(f"Error Domain=VZErrorDomain Code=12 {FOREIGN}")
        vm.saved_state.unlink()
        print("resuming VM...")
        deed = "resumed"
    with vm.disk.open("a") as disk:
        print(deed, file=disk)
    if vm.daemon.exists():
        import subprocess

        # Only this process holds the other end, so the daemon learns of its end, however it comes.
        power, _ = os.pipe()
        daemon = json.loads(vm.daemon.read_text())
        subprocess.Popen(daemon["args"], env=daemon["env"], stdin=power, cwd=vm.folder)


def save_state(vm: Vm, config: dict[str, Any], is_suspendable: bool) -> None:
    unfit = "Invalid virtual machine configuration. Unsupported console device in configuration."
    error = control("suspend-error") if is_suspendable else unfit
    if error is not None:
        print(f"Failed to suspend the VM: {error}")
        sys.exit(1)
    print("pausing VM to take a snapshot...\ncreating a snapshot...")
    time.sleep(10 * TICK)
    vm.saved_state.write_text(json.dumps(config))
    print("snapshot created successfully! shutting down the VM...")


def run(args: Namespace) -> None:
    network = devices.network_of(args)
    try:
        vm = Vm.open(args.name)
    except Refusal as missing:
        raise Refusal(f"Error: {missing}") from None
    config = vm.config()
    is_suspendable = args.suspendable or vm.saved_state.exists()
    if is_suspendable and config["os"] != "darwin":
        raise Refusal("Error: You can only suspend macOS VMs\nUsage: tart run", 64)
    devices.check(args)
    start(vm, config, args)
    heard: list[int] = []
    for number in (signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda number, _: heard.append(number))
    boot(vm, config)
    serial = devices.open_serial_port(args.serial_path)
    if args.vnc_experimental:
        devices.serve_vnc()
    (vm.folder / ".lease").write_text(network)
    (vm.folder / ".lease").replace(vm.lease)
    event = vm.folder / "event"
    # A test that has removed its folder leaves no process behind.
    while HOME.exists():
        if signal.SIGUSR1 in heard:
            save_state(vm, config, is_suspendable)
            if heard.count(signal.SIGUSR1) > 1:
                vm.saved_state.unlink()
                print(f"Failed to suspend the VM: {FOREIGN}")
                sys.exit(1)
            return
        # It is the power button, for which macOS only shows a dialog.
        if signal.SIGUSR2 in heard:
            heard.remove(signal.SIGUSR2)
            print("Requesting guest OS to stop...")
            if config["os"] == "linux" and control("ignore-shutdown") is None:
                event.write_text("poweroff")
        if serial is not None:
            devices.pass_on(vm.folder / "serial", serial)
        if control("ignore-sigint") is not None:
            while signal.SIGINT in heard:
                heard.remove(signal.SIGINT)
        elif signal.SIGINT in heard:
            break
        if event.exists() and (words := LAST_WORDS.get(event.read_text())):
            event.unlink()
            print(words)
            return
        time.sleep(TICK)
    print("Stopping VM...")


def stop(args: Namespace) -> None:
    vm = Vm.open(args.name)
    if vm.state() == "suspended":
        vm.saved_state.unlink()
        return
    pid, deadline = vm.running_pid(), time.monotonic() + args.timeout
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGINT)
        while vm.pid() == pid:
            if time.monotonic() >= deadline:
                os.kill(pid, signal.SIGKILL)
                return
            time.sleep(0.1)


def suspend(args: Namespace) -> None:
    os.kill(Vm.open(args.name).running_pid(), signal.SIGUSR1)
