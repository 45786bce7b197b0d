"""Measures shoal beside Nomad and kube-scheduler, or alone at scale, and prints one table."""

import argparse
import signal
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import floor
import kube
import nomad
import report
import scale
import shoal
from isolation import enter_namespace
from measures import SIZES, Figures

Systems = Mapping[str, Callable[[], Iterator[Figures]]]

OWN: Systems = {"shoal": shoal.measure, "floor": floor.measure}


def best(measure: Callable[[], Iterator[Figures]]) -> Figures:
    """A figure that a system gives under several settings counts at its best."""
    figures: Figures = {}
    for found in measure():
        print(" ", {key: round(value, 3) for key, value in found.items()}, file=sys.stderr)
        for key, value in found.items():
            better = max if key.endswith("per_s") else min
            figures[key] = better(value, figures.get(key, value))
    return figures


def medians(systems: Systems, rounds: int) -> dict[str, Figures]:
    """The systems take turns, so that a machine which slows down slows them all."""
    runs = defaultdict(list)
    for number in range(rounds):
        for name, measure in systems.items():
            print(f"{name}, round {number + 1} of {rounds}", file=sys.stderr)
            runs[name].append(best(measure))
    return {
        name: {key: statistics.median(run[key] for run in each) for key in each[0]}
        for name, each in runs.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["peers", "scale", "short"])
    parser.add_argument("--plot", type=Path, help="where `peers` writes its SVG")
    args = parser.parse_args()
    enter_namespace()
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    if args.what == "peers":
        systems = medians({"Nomad": nomad.measure, "kube": kube.measure, **OWN}, 3)
        print(report.races(systems))
        if args.plot:
            args.plot.write_text(report.plot(systems))
        return
    if args.what == "short":
        SIZES.shrink()
        print("These runs are too short to mean anything.\n")
        print(report.races(medians(OWN, 1)), end="\n\n")
    print(report.scale(best(scale.measure)))


if __name__ == "__main__":
    main()
