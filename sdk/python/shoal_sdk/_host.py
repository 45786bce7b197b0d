"""What a policy is told about the VM and the hosts."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(slots=True)
class Request:
    """The VM that needs a host."""

    name: str
    image: str = ""
    """As the user gave it; empty if there is none."""
    labels: Mapping[str, str] = field(default_factory=dict)
    priority: int = 0
    """Higher leaves the queue sooner."""
    spec: str = "{}"
    """The whole manifest entry as JSON, without secrets."""


@dataclass(slots=True)
class Size:
    """An amount of the resources that every host has."""

    cpu: int = 0
    memory_mib: int = 0
    disk_mib: int = 0
    """Zero as a capacity means that disk is not limited."""


@dataclass(slots=True)
class Supply:
    """A host's supply of a custom resource."""

    capacity: int = 0
    used: int = 0


@dataclass(slots=True, eq=False)
class Host(ABC):
    """A host that passed every hard rule."""

    capacity: Size
    """All that it has."""
    used: Size
    """What its VMs take, counting placements still in flight."""
    needs: Size
    """What this VM would take there, after the host's defaults."""
    vms: int
    """How many VMs it has, counting placements still in flight."""
    price: float | None
    """What this VM would cost there per hour; None if the host states no prices."""
    remote: bool
    """Whether it is a remote that an agent fronts, and not an agent's own machine."""

    def load(self) -> float:
        """The share in use of its CPUs or its memory, whichever is greater: from 0 to 1."""
        return self._share(self.used.cpu, self.used.memory_mib)

    def load_after(self) -> float:
        """What `load` would be with this VM on it."""
        used, needs = self.used, self.needs
        return self._share(used.cpu + needs.cpu, used.memory_mib + needs.memory_mib)

    def _share(self, cpu: int, memory_mib: int) -> float:
        return max(cpu / (self.capacity.cpu or 1), memory_mib / (self.capacity.memory_mib or 1))

    @abstractmethod
    def name(self) -> str:
        """Its name."""

    @abstractmethod
    def label(self, key: str) -> str | None:
        """The value of one of its labels."""

    @abstractmethod
    def resource(self, name: str) -> Supply:
        """Its supply of a custom resource; zero if it has none."""

    @abstractmethod
    def has_image(self, image: str) -> bool:
        """Whether it lists this image as cached."""

    @abstractmethod
    def vms_with_label(self, key: str, value: str) -> int:
        """How many of its VMs carry this label."""

    @abstractmethod
    def recent_vms_with_label(self, key: str, value: str) -> int:
        """How many of the last 64 VMs to leave it carried this label."""
