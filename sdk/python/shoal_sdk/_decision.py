"""One decision, and the words for one that failed."""

import os.path
import traceback
from collections.abc import Sequence
from numbers import Real

from ._host import Host, Request
from ._policy import Policy, PolicyError, Reject, Verdict


def rank(policy: Policy, vm: Request, hosts: Sequence[Host]) -> list[Verdict]:
    """The policy's verdicts, checked, since anything else would trap on its way to the agent."""
    return [_checked(verdict) for verdict in policy.rank(vm, hosts)]


def _checked(verdict: object) -> Verdict:
    if isinstance(verdict, float | Real):
        return float(verdict)
    if isinstance(verdict, Reject):
        return verdict
    raise PolicyError(f"a verdict must be a number or Reject(why), and not {verdict!r}")


def describe(error: BaseException, project: str) -> str:
    """An exception's text, after the innermost line that it passed in the `project` folder."""
    if isinstance(error, PolicyError):
        return str(error)
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    if isinstance(error, ModuleNotFoundError):
        text += "; import it at the top of policy.py, so that it is built in"
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        path = frame.f_code.co_filename
        if path.startswith(os.path.join(project, "")):
            return f"{os.path.relpath(path, project)}:{line}: {text}"
    return text
