"""Puts figures beside their targets, as Markdown tables and as a plot."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from html import escape

from measures import Figures

PEERS = ("Nomad", "kube")


@dataclass(frozen=True)
class Race:
    """A measure in which shoal should be `factor` times as good as the best peer."""

    key: str
    title: str
    factor: float

    @property
    def more_is_better(self) -> bool:
        return self.key.endswith("per_s")

    def lead(self, systems: Mapping[str, Figures]) -> float | None:
        rivals = [systems[name][self.key] for name in PEERS if self.key in systems.get(name, {})]
        own = systems["shoal"][self.key]
        if not rivals:
            return None
        return own / max(rivals) if self.more_is_better else min(rivals) / own


RACES = [
    Race("p50_ms", "Submit to placed, p50 (ms)", 4),
    Race("p99_ms", "Submit to placed, p99 (ms)", 4),
    Race("per_s", "Separate requests (placed/s)", 5),
    Race("pool_per_s", "One pool (placed/s)", 5),
    Race("cpu_ms", "CPU for each separate placement (ms)", 8),
    Race("decision_ms", "One decision, every host scored (ms)", 10),
    Race("killed_s", "No placement after a kill (s)", 10),
    Race("frozen_s", "No placement after a freeze (s)", 10),
    Race("idle_mib", "Idle memory of an agent (MiB)", 4),
    Race("idle_percent", "Idle CPU of an agent (% of a core)", 10),
]

# Each with the most that it should be, if there is a target.
SCALE: list[tuple[str, str, float | None]] = [
    ("latency_ratio", "Submit to placed when full, against a hundredth as full", 2),
    ("cpu_ratio", "CPU for each placement, likewise", 2),
    ("full_mib", "Memory of an agent when full (MiB)", 150),
    ("full_disk_mib", "Its database (MiB)", None),
    ("page_ms", "Listing a page of 100 (ms)", None),
    ("restart_s", "Restart (s)", 5),
    ("restarted_mib", "The most memory in the half minute after that (MiB)", 150),
    ("emptied_mib", "Memory after all are deleted (MiB)", None),
    ("emptied_disk_mib", "The database then (MiB)", None),
    ("form_s", "Many agents: joining one by one (s)", None),
    ("crowd_p50_ms", "Many agents: submit to placed, p50 (ms)", None),
    ("swap_s", "Many agents: swapping the policy (s)", 1),
    ("cold_swap_s", "The same, when each must first compile it (s)", 1),
    ("spread_ratio", "`spread`: the fullest host, against one placer's", 1.05),
    ("binpack_ratio", "`binpack`: hosts used, against one placer's", 1.05),
    ("small_spread_ratio", "`spread`, with small hosts", 1.05),
    ("small_binpack_ratio", "`binpack`, with small hosts", 1.05),
]


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _table(head: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def races(systems: Mapping[str, Figures]) -> str:
    def row(race: Race) -> list[str]:
        figures = [_number(systems.get(name, {}).get(race.key)) for name in (*PEERS, "shoal")]
        if (lead := race.lead(systems)) is None:
            return [race.title, *figures, "", ""]
        verdict = "met" if lead >= race.factor else "**missed**"
        return [race.title, *figures, _number(lead), f"{race.factor:g}, {verdict}"]

    floor = systems["floor"]
    unplaced = [
        f"{one['unplaced']:.0f} of {name}'s" for name, one in systems.items() if "unplaced" in one
    ]
    return _table(["Measure", *PEERS, "shoal", "Times as good", "Target"], map(row, RACES)) + (
        f"\n\nThe floor of a placement is {_number(floor['floor_ms'])} ms: a request takes"
        f" {_number(floor['request_ms'])} ms, a sync {_number(floor['sync_ms'])} and a round trip"
        f" {_number(floor['trip_ms'])}. shoal's p50 is"
        f" {_number(systems['shoal']['p50_ms'] / floor['floor_ms'])} times that."
        f"\nRequests around the kill and the freeze that failed or hung: {', '.join(unplaced)}."
    )


def scale(figures: Figures) -> str:
    def row(key: str, title: str, most: float | None) -> list[str]:
        verdict = most and f"{most:g}, {'met' if figures[key] <= most else '**missed**'}"
        return [title, _number(figures[key]), verdict or ""]

    return _table(["Measure", "shoal", "At most"], (row(*line) for line in SCALE))


def plot(systems: Mapping[str, Figures]) -> str:
    """An SVG with a bar for each race, as a share of its target."""
    left, target, step = 270, 240, 24
    leads = [(race, lead) for race in RACES if (lead := race.lead(systems))]
    height, shapes = step * (len(leads) + 2), []
    for at, (race, lead) in enumerate(leads, 1):
        width, y = min(lead / race.factor, 1.5) * target, at * step + 6
        colour = "#2a7f62" if lead >= race.factor else "#c9822b"
        shapes += [
            f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{escape(race.title)}</text>',
            f'<rect x="{left}" y="{y}" width="{width:.0f}" height="17" fill="{colour}"/>',
            f'<text x="{left + target * 1.5 + 8:.0f}" y="{y + 13}">{_number(lead)} times</text>',
        ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="730" height="{height}"'
            ' font-family="sans-serif" font-size="13">',
            '<rect width="100%" height="100%" fill="white"/>',
            f'<text x="{left + target}" y="18" text-anchor="middle">target</text>',
            *shapes,
            f'<path d="M{left + target} {step}V{height - 12}" stroke="black"/>',
            "</svg>\n",
        ]
    )
