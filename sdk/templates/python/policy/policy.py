"""A shoal policy: prefers the hosts of one rack, and then the least loaded."""

from dataclasses import dataclass

from shoal_sdk import Host, Policy, Request, Verdict, export_policy


@export_policy
@dataclass
class PreferRack(Policy):
    """The fields are the policy's settings, as in `--set rack=b`."""

    rack: str = "a"

    def score(self, vm: Request, host: Host) -> Verdict:
        """The highest score wins. `Reject(why)` would rule the host out."""
        in_rack = host.label("rack") == self.rack
        return float(in_rack) - host.load()
