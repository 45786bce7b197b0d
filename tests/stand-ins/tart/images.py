"""The cache of images, and the commands that fill it and copy from it."""

import json
import os
import re
import shutil
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from home import CACHE, FOREIGN, HOME, VMS, Refusal, Vm, control, folder_lock, random_mac

WORD = "[A-Za-z0-9]+"
REMOTE = re.compile(
    rf"(?P<host>{WORD}(?:[.-]{WORD})*(?::\d+)?)/(?P<path>{WORD}(?:[/._-]{WORD})*)"
    rf"(?::(?P<tag>{WORD}(?:[._-]{WORD})*)|@(?P<digest>{WORD}:{WORD}))?"
)
# Every copy of an image starts with this one.
IMAGE_MAC = "02:00:00:00:00:01"


class Remote(NamedTuple):
    host: str
    path: str
    reference: str

    @classmethod
    def parse(cls, name: str) -> Remote | None:
        found = REMOTE.fullmatch(name)
        if not found:
            return None
        return cls(found["host"], found["path"], found["digest"] or found["tag"] or "latest")

    def is_digest(self) -> bool:
        return ":" in self.reference

    def folder(self) -> Path:
        return CACHE / self.host / self.path / self.reference

    def __str__(self) -> str:
        return f"{self.host}/{self.path}{'@' if self.is_digest() else ':'}{self.reference}"


def cached() -> list[tuple[str, Vm]]:
    """Each image by its digest, and again by each tag."""
    found = []
    for parent, folders, _ in os.walk(CACHE):
        for folder in (Path(parent, name) for name in folders):
            if (folder / "config.json").exists():
                host, *path, reference = folder.relative_to(CACHE).parts
                found.append((str(Remote(host, "/".join(path), reference)), Vm(folder)))
    return sorted(found, key=lambda entry: entry[0])


def look_up(remote: Remote, insecure: bool) -> dict[str, Any]:
    def is_meant(image: dict[str, Any]) -> bool:
        by_digest = f"{image['name'].rpartition(':')[0]}@{image['digest']}"
        return str(remote) in (image["name"], by_digest)

    print("pulling manifest...")
    image = next(filter(is_meant, reversed(json.loads(control("registry.json") or "[]"))), None)
    if image is None:
        raise Refusal(
            'Error: UnexpectedHTTPStatusCode(when: "pulling manifest", code: 404, '
            'details: "MANIFEST_UNKNOWN")'
        )
    if image.get("insecure", False) != insecure:
        raise Refusal(f"Error: {FOREIGN}")
    login = ":".join(os.getenv(f"TART_REGISTRY_{part}", "") for part in ("USERNAME", "PASSWORD"))
    is_offered = os.getenv("TART_REGISTRY_HOSTNAME", remote.host) == remote.host
    if image.get("login") and not (is_offered and login == image["login"]):
        why = "received unexpected HTTP status code 401 while retrieving an authentication token"
        raise Refusal(f'Error: AuthFailed(why: "{why}", details: "{FOREIGN}")')
    return image


@contextmanager
def staging() -> Iterator[Path]:
    folder = HOME / "tmp" / os.urandom(8).hex()
    try:
        folder.mkdir(parents=True)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def download(image: dict[str, Any], target: Path) -> None:
    redraw = "" if "CI" in os.environ else "\x1b[1A\r\x1b[J"
    with staging() as folder:
        print(f"pulling disk (21.4 GB compressed)...\n0%\n{redraw}40%")
        while control("hold-pulls") is not None:
            time.sleep(0.05)
        print(f"{redraw}100%")
        vm = Vm(folder / "image")
        vm.folder.mkdir()
        size = {"cpuCount": 4, "memorySize": 8 << 30, "diskGB": 50}
        vm.save({"os": image["os"], "macAddress": IMAGE_MAC, "ecid": "the image's", **size})
        if "daemon" in image:
            vm.daemon.write_text(json.dumps(image["daemon"]))
        vm.disk.write_text(image["digest"] + "\n")
        target.parent.mkdir(parents=True, exist_ok=True)
        vm.folder.rename(target)


def fetch(remote: Remote, insecure: bool) -> None:
    image = look_up(remote, insecure)
    exact = remote._replace(reference=image["digest"])
    if exact.folder().exists() and remote.folder().resolve() == exact.folder().resolve():
        print(f"{exact} image is already cached and linked!")
        return
    with folder_lock(CACHE / remote.host, "waiting for lock..."):
        if not exact.folder().exists():
            download(image, exact.folder())
        if remote != exact:
            link = remote.folder().with_name(".link")
            link.symlink_to(exact.folder().absolute())
            link.replace(remote.folder())


def pull(args: Namespace) -> None:
    if Vm(VMS / args.name).config_file.exists():
        print(f'"{args.name}" is a local image, nothing to pull here!')
        return
    remote = Remote.parse(args.name)
    if remote is None:
        raise Refusal(f"failed to parse remote name: {FOREIGN}")
    print(f"pulling {remote}...")
    fetch(remote, args.insecure)


def clone(args: Namespace) -> None:
    if "/" in args.new_name:
        raise Refusal("Error: <new-name> should be a local name", 64)
    remote = Remote.parse(args.name)
    if remote and not remote.folder().exists():
        fetch(remote, args.insecure)
    source = Vm(remote.folder()) if remote else Vm.open(args.name)
    with staging() as folder, folder_lock(HOME):
        copy, config = Vm(folder / "copy"), source.config()
        shutil.copytree(source.folder, copy.folder, ignore=shutil.ignore_patterns("lease"))
        is_taken = any(vm.config()["macAddress"] == config["macAddress"] for vm in Vm.all())
        if is_taken and source.state() != "suspended":
            copy.save({**config, "macAddress": random_mac()})
        # As tart does: whatever has the name is replaced, even while it runs.
        shutil.rmtree(VMS / args.new_name, ignore_errors=True)
        copy.folder.rename(VMS / args.new_name)


def delete(remote: Remote) -> None:
    """Only by digest, which is all that the provider asks. Tags that led to it go too."""
    if not remote.is_digest():
        raise NotImplementedError("deleting a tag")
    if not remote.folder().exists():
        raise Refusal(f'the specified VM "{remote}" does not exist', 2)
    shutil.rmtree(remote.folder())
    for link in remote.folder().parent.iterdir():
        if link.is_symlink() and not link.exists():
            link.unlink()


def fqn(args: Namespace) -> None:
    remote = Remote.parse(args.name)
    if remote is None or remote.is_digest():
        print(args.name)
    elif remote.folder().exists():
        print(remote._replace(reference=remote.folder().resolve().name))
    else:
        raise Refusal(f"OCI storage error: {remote} is not a digest and doesn't point to a digest")
