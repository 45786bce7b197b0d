"""The command line, and the commands that only read or edit a VM's folder."""

import json
import os
import shutil
import signal
import sys
from argparse import REMAINDER, ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any, NoReturn

import guest
import guest_agent
import images
from home import CONTROLS, HOME, VMS, Refusal, Vm, control, folder_lock, random_mac

# The least CPUs and MiB of each kind of image.
MINIMUM = {"darwin": (2, 4096), "linux": (1, 128)}
TOO_SMALL = "Error: LessThanMinimalResourcesError: VM should have"


def summary(vm: Vm) -> dict[str, Any]:
    state = vm.state()
    return {"State": state, "Running": state == "running", "Disk": vm.config()["diskGB"]}


def get(args: Namespace) -> None:
    vm = Vm.open(args.name)
    config = vm.config()
    size = {"CPU": config["cpuCount"], "Memory": config["memorySize"] >> 20, "Size": "21.430"}
    rest = {"OS": config["os"], "DiskFormat": "raw", "Display": config.get("display", "1024x768")}
    print(json.dumps(summary(vm) | size | rest, indent=2))


def list_all(_: Namespace) -> None:
    entries = [("local", vm.name, vm) for vm in Vm.all()]
    entries += [("OCI", name, vm) for name, vm in images.cached()]
    rest = {"Size": 21, "Accessed": "2026-01-01T00:00:00Z"}
    rows = [{"Source": source, "Name": name} | summary(vm) | rest for source, name, vm in entries]
    print(json.dumps(rows, indent=2))


def configure(args: Namespace) -> None:
    vm = Vm.open(args.name)
    config = vm.config()
    cpus, mib = MINIMUM[config["os"]]
    if args.cpu is not None:
        if args.cpu < cpus:
            raise Refusal(f"{TOO_SMALL} {cpus} CPU cores at minimum (requested {args.cpu})")
        config["cpuCount"] = args.cpu
    if args.memory is not None:
        if args.memory < mib:
            least = f"{mib << 20} bytes of memory at minimum"
            raise Refusal(f"{TOO_SMALL} {least} (requested {args.memory << 20})")
        config["memorySize"] = args.memory << 20
    if args.display is not None:
        config["display"] = args.display
    if args.random_mac:
        config["macAddress"] = random_mac()
    if args.random_serial and config["os"] == "darwin":
        config["ecid"] = os.urandom(8).hex()
    vm.save(config)
    if args.disk_size is not None:
        if args.disk_size < config["diskGB"]:
            new, old = f"{args.disk_size} GB", f"{config['diskGB']} GB"
            current = f"the current disk size of {old}"
            raise Refusal(f"new disk size of {new} should be larger than {current}")
        vm.save(config | {"diskGB": args.disk_size})


def delete(args: Namespace) -> None:
    if remote := images.Remote.parse(args.name):
        images.delete(remote)
        return
    with folder_lock(HOME):
        vm = Vm.open(args.name)
        if vm.pid() is not None:
            # tart mistakes its own "is running" error for a missing file: both have code 4.
            raise Refusal(f'the specified VM "{vm.name}" does not exist', 2)
        shutil.rmtree(vm.folder)


def sixteen_bits(text: str) -> int:
    if not 0 <= int(text) < 1 << 16:
        raise ValueError(text)
    return int(text)


class Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = message.replace("unrecognized arguments:", "Unknown option")
        raise Refusal(f"Error: {message}\nUsage: {self.prog}", 64)


def parser() -> Parser:
    root = Parser(prog="tart", allow_abbrev=False)
    root.add_argument("--version", action="version", version=control("version") or "2.35.0")
    commands = root.add_subparsers(required=True, dest="verb")

    def add(verb: str, act: Callable[[Namespace], None], *flags: str) -> ArgumentParser:
        command = commands.add_parser(verb, allow_abbrev=False)
        command.set_defaults(act=act)
        if verb != "list":
            command.add_argument("name")
        for flag in flags:
            command.add_argument(flag, action="store_true")
        return command

    pull, clone = add("pull", images.pull, "--insecure"), add("clone", images.clone, "--insecure")
    clone.add_argument("new_name")
    for command in (pull, clone):
        command.add_argument("--concurrency", type=int)
    add("fqn", images.fqn)
    add("delete", delete)
    add("suspend", guest.suspend)
    add("stop", guest.stop).add_argument("--timeout", type=int, default=30)
    add("exec", guest_agent.execute, "-i", "-t").add_argument("command", nargs=REMAINDER)
    for command in (add("get", get), add("list", list_all)):
        command.add_argument("--format", choices=["json"], required=True)

    command = add("set", configure, "--random-mac", "--random-serial")
    command.add_argument("--cpu", type=sixteen_bits)
    command.add_argument("--display")
    command.add_argument("--memory", type=int)
    command.add_argument("--disk-size", type=sixteen_bits)

    command = add("ip", guest_agent.ip)
    command.add_argument("--wait", type=sixteen_bits, default=0)
    command.add_argument("--resolver", choices=["dhcp", "arp", "agent"], default="dhcp")

    devices = ("--no-graphics", "--no-audio", "--no-clipboard", "--vnc-experimental")
    command = add("run", guest.run, *devices, "--net-softnet", "--nested", "--suspendable")
    for option in ("--net-softnet-allow", "--net-softnet-block", "--net-softnet-expose"):
        command.add_argument(option)
    for option in ("--root-disk-opts", "--rosetta", "--serial-path"):
        command.add_argument(option)
    for option in ("--net-bridged", "--dir", "--disk"):
        command.add_argument(option, action="append", default=[])
    return root


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.stdout.reconfigure(line_buffering=True)
    for folder in (CONTROLS, VMS):
        folder.mkdir(parents=True, exist_ok=True)
    call = {"args": sys.argv[1:], "pid": os.getpid(), "HOME": os.getenv("HOME")}
    with (CONTROLS / "calls.jsonl").open("a") as calls:
        calls.write(json.dumps(call) + "\n")
    try:
        args = parser().parse_args()
        # `run` goes on ignoring it until its guest has started.
        if args.verb != "run":
            signal.signal(signal.SIGINT, signal.default_int_handler)
        args.act(args)
    except Refusal as refusal:
        print(refusal, file=sys.stderr)
        sys.exit(refusal.code)
    except KeyboardInterrupt:
        sys.exit("Error: CancellationError()")
