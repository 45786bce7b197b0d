"""What `run` attaches to a guest: its network, shares, disks, serial port and screen.

Every call loads this, so slow modules are imported where they are used.
"""

import os
from argparse import Namespace
from pathlib import Path

import images
from home import FOREIGN, Refusal, control

INTERFACES = ["en0", "Wi-Fi"]
DISK_MODES = {
    "sync": ("synchronization", ["none", "fsync", "full"]),
    "caching": ("caching", ["automatic", "cached", "uncached"]),
}


def network_of(args: Namespace) -> str:
    lists = [text for text in (args.net_softnet_allow, args.net_softnet_block) if text is not None]
    if not (args.net_softnet or lists or args.net_softnet_expose):
        if set(args.net_bridged) - set(INTERFACES):
            asked = ", ".join(f'"{name}"' for name in args.net_bridged)
            known = r'["en0 (or \"Wi-Fi\")"]'
            cause = f'no bridge interfaces matched "[{asked}]", available interfaces: {known}'
            raise Refusal(f"Error: {cause}\nUsage: tart run", 64)
        return "bridged" if args.net_bridged else "shared"
    if args.net_bridged:
        flags = "--net-bridged, --net-softnet and --net-host"
        raise Refusal(f"Error: {flags} are mutually exclusive\nUsage: tart run", 64)
    if control("no-softnet") is not None:
        raise Refusal('Error: InitializationFailed(why: "softnet not found in PATH")')
    from ipaddress import IPv4Network

    try:
        for network in {network for text in lists for network in text.split(",")} - {"@host"}:
            IPv4Network(network, strict=False)
        for ports in args.net_softnet_expose.split(",") if args.net_softnet_expose else []:
            _, _ = map(int, ports.split(":"))
    except ValueError:
        raise Refusal('RuntimeFailed(why: "Softnet process terminated prematurely")') from None
    return "softnet"


def check_share(share: str) -> None:
    parts = [part for part in share.split(":") if part]
    if any(option == "ro" or option.startswith("tag=") for option in parts[-1].split(",")):
        parts.pop()
    if parts[:1] in (["http"], ["https"]):
        raise Refusal("Error: Failed to fetch a remote archive!\nUsage: tart run", 64)
    if not os.path.isdir(":".join(parts[1:] or parts)):
        raise Refusal(f"Error Domain=VZErrorDomain Code=2 {FOREIGN}")


def has_disk_options(text: str) -> bool:
    options = dict(option.partition("=")[::2] for option in text.split(","))
    for key, (name, modes) in DISK_MODES.items():
        if options.get(key, modes[0]) not in modes:
            raise Refusal(f'unsupported disk image {name} mode: "{options[key]}"')
    return any(key in options for key in ("ro", *DISK_MODES))


def check_disk(disk: str) -> None:
    parts = [part for part in disk.split(":") if part]
    source = ":".join(parts[:-1] if has_disk_options(parts[-1]) else parts)
    # It pulls nothing.
    remote = images.Remote.parse(source)
    if not (remote.folder().exists() if remote else os.path.isfile(source)):
        raise Refusal(f"Error: {FOREIGN}")


def check(args: Namespace) -> None:
    has_disk_options(args.root_disk_opts or "")
    for disk in args.disk:
        check_disk(disk)
    for share in args.dir:
        check_share(share)
    if args.rosetta is not None and control("no-rosetta") is not None:
        hosts = "hosts that have Rosetta installed"
        raise Refusal(f"Error: error: Rosetta directory share is only supported on {hosts}")


def open_serial_port(path: str | None) -> int | None:
    if path is None:
        return None
    try:
        port = os.open(path, os.O_RDWR | os.O_NOCTTY)
    except OSError:
        raise Refusal("Failed to open PTY") from None
    if not os.isatty(port):
        raise NotImplementedError("a guest would read back its own output from that")
    return port


def pass_on(file: Path, port: int) -> None:
    """Has the guest write to its serial port what a test has put in this file."""
    if file.exists():
        with open(port, "wb", closefd=False) as stream:
            stream.write(file.read_bytes())
        file.unlink()


def serve_vnc() -> None:
    """It sends the protocol's first line, and no screen."""
    import socket
    import threading

    server = socket.create_server(("127.0.0.1", 0))

    def greet() -> None:
        while True:
            with server.accept()[0] as client:
                client.sendall(b"RFB 003.008\n")

    threading.Thread(target=greet, daemon=True).start()
    print(
        f"VNC server is running at vnc://:four-plain-words-here@127.0.0.1:{server.getsockname()[1]}"
    )
