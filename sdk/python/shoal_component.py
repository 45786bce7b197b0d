"""Joins the project's policy.py to the generated bindings. Only componentize-py imports this.

The module's top level runs once, at build time. Each decision starts from a snapshot of it.
"""

import importlib
import json
import logging
import os.path
import random
import sys
from dataclasses import dataclass

from componentize_py_types import Err
from shoal_sdk import Host, Policy, Reject, Request, Size, Supply, Verdict, _decision, _settings
from shoal_sdk._policy import exported
from wit_world import exports
from wit_world.exports import ranking
from wit_world.imports import hosts, log


def _load() -> tuple[type[Policy], str]:
    """The exported policy and its folder. Whatever is raised here fails the build."""
    folder = os.path.dirname(importlib.import_module("policy").__file__ or "")
    if len(exported) != 1:
        raise TypeError(f"put @export_policy on one class in policy.py; {len(exported)} have it")
    _settings.fields_of(exported[0])
    return exported[0], folder


class _AgentLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        levels = [log.Level.DEBUG, log.Level.INFO, log.Level.WARN, log.Level.ERROR]
        level = levels[min(max(record.levelno // 10 - 1, 0), 3)]
        log.write(level, _text(self.format(record)))


_POLICY, _FOLDER = _load()
# Only now, since there is no agent to write to while the policy is imported.
logging.basicConfig(handlers=[_AgentLog()], format="%(message)s", level=logging.DEBUG, force=True)


@dataclass(slots=True, eq=False)
class _Candidate(Host):
    _position: int

    def name(self) -> str:
        return hosts.name(self._position)

    def label(self, key: str) -> str | None:
        return hosts.label(self._position, _argument(key))

    def resource(self, name: str) -> Supply:
        supply = hosts.custom_resource(self._position, _argument(name))
        return Supply(supply.capacity, supply.used)

    def has_image(self, image: str) -> bool:
        return hosts.has_image(self._position, _argument(image))

    def vms_with_label(self, key: str, value: str) -> int:
        return hosts.vms_with_label(self._position, _argument(key), _argument(value))

    def recent_vms_with_label(self, key: str, value: str) -> int:
        return hosts.recent_vms_with_label(self._position, _argument(key), _argument(value))


class Ranking(exports.Ranking):
    """The component's export, under the name that componentize-py looks for."""

    def rank(
        self, request: ranking.Request, settings: str, candidates: list[ranking.Candidate]
    ) -> list[ranking.Verdict]:
        # The snapshot holds the build's seed. This takes the agent's.
        random.seed()
        labels = dict(request.labels)
        vm = Request(request.name, request.image, labels, request.priority, request.spec)
        try:
            policy = _settings.construct(_POLICY, json.loads(settings), "settings")
            lifted = [_lift(position, each) for position, each in enumerate(candidates)]
            return [_lower(verdict) for verdict in _decision.rank(policy, vm, lifted)]
        except BaseException as error:  # Even SystemExit, which would be a bare trap.
            raise Err(_text(_decision.describe(error, _FOLDER))) from None
        finally:
            # The instance is dropped and never exits, so nothing else would flush `print`.
            sys.stdout.flush()
            sys.stderr.flush()


def _lift(position: int, host: ranking.Candidate) -> Host:
    capacity, used, needs = _size(host.capacity), _size(host.used), _size(host.needs)
    return _Candidate(capacity, used, needs, host.vms, host.price, host.remote, position)


def _size(size: ranking.Size) -> Size:
    return Size(size.cpu, size.memory_mib, size.disk_mib)


def _lower(verdict: Verdict) -> ranking.Verdict:
    if isinstance(verdict, Reject):
        return ranking.Verdict_Reject(_text(verdict.reason))
    return ranking.Verdict_Score(verdict)


# The bindings trap, with no line number, on anything but a string that UTF-8 can encode.
def _text(value: object) -> str:
    return str(value).encode(errors="replace").decode()


def _argument(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"a look-up takes strings, and not {value!r}")
    return value
