"""Write shoal policies: a score or a rejection for each host that could take a VM.

    @export_policy
    @dataclass
    class OneRack(Policy):
        rack: str

        def score(self, vm: Request, host: Host) -> Verdict:
            if host.label("rack") != self.rack:
                return Reject(f"not in rack {self.rack}")
            return -host.load()

Lines written with the standard `logging` module are kept with the decision.
"""

from ._host import Host, Request, Size, Supply
from ._policy import Policy, PolicyError, Reject, Verdict, export_policy

__all__ = [
    "Host",
    "Policy",
    "PolicyError",
    "Reject",
    "Request",
    "Size",
    "Supply",
    "Verdict",
    "export_policy",
]
