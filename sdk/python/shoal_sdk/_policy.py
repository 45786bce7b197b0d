"""What a policy is, and what it may answer."""

from collections.abc import Sequence
from dataclasses import dataclass

from ._host import Host, Request


@dataclass(frozen=True, slots=True)
class Reject:
    """The VM must not go to this host, and why."""

    reason: str


type Verdict = float | Reject
"""A finite score, of which the highest is asked first, or a rejection."""


class PolicyError(Exception):
    """Leaves the VM queued with just this text. Other exceptions add their type and line."""


class Policy:
    """A way to rank hosts: a dataclass whose fields are its settings, made for each decision."""

    def score(self, vm: Request, host: Host) -> Verdict:
        """Judges one host."""
        raise PolicyError(f"{type(self).__name__} must define `score` or `rank`")

    def rank(self, vm: Request, hosts: Sequence[Host]) -> Sequence[Verdict]:
        """Judges all hosts, in order. Override it when one's score depends on the others."""
        return [self.score(vm, host) for host in hosts]


exported: list[type[Policy]] = []


def export_policy[P: Policy](policy: type[P]) -> type[P]:
    """Makes a class this plugin's export."""
    if not issubclass(policy, Policy):
        raise TypeError(f"{policy.__name__} must inherit from shoal_sdk.Policy")
    exported.append(policy)
    return policy
