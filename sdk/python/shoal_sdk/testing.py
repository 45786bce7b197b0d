"""Builders for a policy's native tests. A `Request` needs none: `Request("web")`."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from ._decision import rank
from ._host import Host, Request, Size, Supply
from ._policy import Policy, PolicyError, Reject
from ._settings import construct

__all__ = ["choose", "configure", "host"]

type Labels = Mapping[str, str]


def host(
    name: str,
    *,
    labels: Labels | None = None,
    capacity: Size | None = None,
    used: Size | None = None,
    needs: Size | None = None,
    vms: Sequence[Labels] = (),
    recent_vms: Sequence[Labels] = (),
    resources: Mapping[str, Supply] | None = None,
    images: Sequence[str] = (),
    price: float | None = None,
    remote: bool = False,
) -> Host:
    """A host. Unless told otherwise, it has 16 CPUs and 64GiB, and the VM needs 4 and 8GiB.

    `vms` has the labels of each of its VMs, and `recent_vms` of each that has left it.
    """
    return _MadeUpHost(
        capacity=_with_defaults(capacity or Size(), cpu=16, memory_mib=64 << 10),
        used=used or Size(),
        needs=_with_defaults(needs or Size(), cpu=4, memory_mib=8 << 10),
        vms=len(vms),
        price=price,
        remote=remote,
        _name=name,
        _labels=labels or {},
        _tenants=vms,
        _departed=recent_vms,
        _resources=resources or {},
        _images=images,
    )


def configure[P: Policy](policy: type[P], settings: Mapping[str, object]) -> P:
    """Makes a policy from settings as the plugin does. Bad ones raise `PolicyError`."""
    return cast(P, construct(policy, dict(settings), "settings"))


def choose(policy: Policy, vm: Request, hosts: Sequence[Host]) -> str | None:
    """The name of the host that beats all others, of those that have room for the VM.

    None if no host is left, or if the best are tied, since the agent may then pick any of them.
    An answer that the agent would refuse raises `PolicyError`.
    """
    offered = [each for each in hosts if _has_room(each, vm)]
    verdicts = rank(policy, vm, offered) if offered else []
    if len(verdicts) != len(offered):
        raise PolicyError(f"returned {len(verdicts)} verdicts for {len(offered)} hosts")
    judged = zip(offered, verdicts, strict=True)
    scores = {each: verdict for each, verdict in judged if not isinstance(verdict, Reject)}
    for score in scores.values():
        if not math.isfinite(score):
            raise PolicyError(f"returned the score {score}, which is not finite")
    highest = max(scores.values(), default=None)
    best = [each for each, score in scores.items() if score == highest]
    return best[0].name() if len(best) == 1 else None


def _has_room(host: Host, vm: Request) -> bool:
    capacity, used, needs = host.capacity, host.used, host.needs
    custom = json.loads(vm.spec).get("resources", {})
    return (
        used.cpu + needs.cpu <= capacity.cpu
        and used.memory_mib + needs.memory_mib <= capacity.memory_mib
        and (capacity.disk_mib == 0 or used.disk_mib + needs.disk_mib <= capacity.disk_mib)
        and all(count <= _free(host.resource(name)) for name, count in custom.items())
    )


def _free(supply: Supply) -> int:
    return max(supply.capacity - supply.used, 0)


def _with_defaults(size: Size, cpu: int, memory_mib: int) -> Size:
    return Size(size.cpu or cpu, size.memory_mib or memory_mib, size.disk_mib)


@dataclass(eq=False)
class _MadeUpHost(Host):
    _name: str
    _labels: Labels
    _tenants: Sequence[Labels]
    _departed: Sequence[Labels]
    _resources: Mapping[str, Supply]
    _images: Sequence[str]

    def name(self) -> str:
        return self._name

    def label(self, key: str) -> str | None:
        return self._labels.get(key)

    def resource(self, name: str) -> Supply:
        return self._resources.get(name, Supply())

    def has_image(self, image: str) -> bool:
        return image in self._images

    def vms_with_label(self, key: str, value: str) -> int:
        return sum(labels.get(key) == value for labels in self._tenants)

    def recent_vms_with_label(self, key: str, value: str) -> int:
        return sum(labels.get(key) == value for labels in self._departed)
