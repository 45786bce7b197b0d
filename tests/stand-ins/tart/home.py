"""The files and locks under TART_HOME."""

import fcntl
import json
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

if "TART_HOME" not in os.environ:
    sys.exit("this stand-in needs TART_HOME, so that it never touches a real tart's VMs")
HOME = Path(os.environ["TART_HOME"]).absolute()
CONTROLS = HOME / "stand-in"
VMS = HOME / "vms"
CACHE = HOME / "cache" / "OCIs"
# Stands where tart passes on words of macOS or of a library that no public report has.
FOREIGN = "<not tart's own words>"


class Refusal(Exception):
    """Ends the program with this text on standard error."""

    def __init__(self, text: str, code: int = 1) -> None:
        super().__init__(text)
        self.code = code


def control(name: str) -> str | None:
    """The content of one of the files by which a test steers."""
    try:
        return (CONTROLS / name).read_text().strip()
    except FileNotFoundError:
        return None


def random_mac() -> str:
    return "02:" + os.urandom(5).hex(":")


@contextmanager
def folder_lock(folder: Path, waiting: str | None = None) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if waiting:
                print(waiting)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


class Vm:
    """The folder of a local VM or of a cached image."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name
        self.config_file = folder / "config.json"
        self.disk = folder / "disk.img"
        self.saved_state = folder / "state.vzvmsave"
        self.daemon = folder / "daemon.json"
        self.lease = folder / "lease"

    @classmethod
    def open(cls, name: str) -> Vm:
        vm = cls(VMS / name)
        if not vm.config_file.exists():
            raise Refusal(f'the specified VM "{name}" does not exist', 2)
        return vm

    @classmethod
    def all(cls) -> list[Vm]:
        return [cls(file.parent) for file in sorted(VMS.glob("*/config.json"))]

    def config(self) -> dict[str, Any]:
        try:
            return json.loads(self.config_file.read_text())
        except ValueError:
            raise Refusal(f"Error: {FOREIGN}") from None

    def save(self, config: dict[str, Any]) -> None:
        # In place and in one write, since the lock belongs to this very file.
        with open(os.open(self.config_file, os.O_WRONLY | os.O_CREAT, 0o644), "w") as file:
            file.write(json.dumps(config).ljust(1024))

    def lock(self) -> bool:
        """Holds the lock until this process ends, or closes any descriptor of the file."""
        try:
            fcntl.lockf(os.open(self.config_file, os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError, PermissionError:
            return False
        return True

    def pid(self) -> int | None:
        """The `run` that holds the lock."""
        if sys.platform == "darwin":
            layout, query, kind, owner = "qqihh", (0, 0, 0, fcntl.F_WRLCK, 0), 3, 2
        else:
            layout, query, kind, owner = "hhqqi4x", (fcntl.F_WRLCK, 0, 0, 0, 0), 0, 4
        with self.config_file.open() as file:
            answer = fcntl.fcntl(file, fcntl.F_GETLK, struct.pack(layout, *query))
        fields = struct.unpack(layout, answer)
        return None if fields[kind] == fcntl.F_UNLCK else fields[owner]

    def running_pid(self) -> int:
        pid = self.pid()
        if pid is None:
            raise Refusal(f'VM "{self.name}" is not running', 2)
        return pid

    def state(self) -> str:
        if self.pid() is not None:
            return "running"
        return "suspended" if self.saved_state.exists() else "stopped"
