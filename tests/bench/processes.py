"""Child processes, their scratch folder, and what they cost."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from isolation import require_isolation


class Processes:
    """Child processes and their scratch folder. Get one from `processes()`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, program: str, *args: str) -> None:
        """Call from the main thread: the kernel kills the child when the calling thread ends."""
        require_isolation()
        with (self.folder / f"{name}.log").open("ab") as log:
            self.running[name] = subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", binary(program), *args],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                # Proxy settings and the addresses of real clusters must not leak in.
                env={"PATH": os.environ["PATH"], "HOME": str(self.folder)},
            )

    def kill(self, name: str) -> None:
        child = self.running.pop(name)
        child.kill()
        child.wait()

    def write_json(self, name: str, value: object) -> str:
        (self.folder / name).write_text(json.dumps(value))
        return str(self.folder / name)

    def rss_mib(self) -> dict[str, float]:
        page_mib = os.sysconf("SC_PAGE_SIZE") / 2**20
        pages = {name: Path(f"/proc/{pid}/statm").read_text().split() for name, pid in self._pids()}
        return {name: int(counts[1]) * page_mib for name, counts in pages.items()}

    def cpu_s(self) -> float:
        """User and system time, summed over the running children."""
        # The clock that clock_getcpuclockid(3) gives. Ticks are too coarse for an idle agent.
        return sum(time.clock_gettime(~pid << 3 | 2) for _, pid in self._pids())

    def _pids(self) -> Iterator[tuple[str, int]]:
        for name, child in self.running.items():
            if child.poll() is not None:
                raise RuntimeError(f"{name} exited with status {child.returncode}")
            yield name, child.pid


@contextmanager
def processes() -> Iterator[Processes]:
    """Kills the children and removes their folder on exit; shows their logs after an error."""
    with tempfile.TemporaryDirectory(prefix="shoal-bench-") as folder:
        group = Processes(Path(folder))
        try:
            yield group
        except Exception:
            for log in sorted(group.folder.glob("*.log")):
                print(f"--- {log.name}\n{log.read_text()[-1500:]}", file=sys.stderr)
            raise
        finally:
            for name in list(group.running):
                group.kill(name)


def binary(program: str) -> str:
    return shutil.which(program) or sys.exit(
        f"cannot find `{program}`; run this through `./x bench`"
    )
