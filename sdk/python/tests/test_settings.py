import enum
import unittest
from dataclasses import dataclass, field
from typing import Literal

from shoal_sdk import Policy, PolicyError
from shoal_sdk.testing import configure


class Tier(enum.Enum):
    GOLD = "gold"


@dataclass
class Limits:
    vms: int


@dataclass
class Fussy(Policy):
    rack: str
    bonus: float = 1.5
    mode: Literal["pack", "spread"] = "pack"
    tier: Tier | None = None
    limits: list[Limits] = field(default_factory=list)
    weights: dict[str, float] = field(default_factory=dict)


@dataclass
class Loose(Policy):
    rack: str = ""
    zones: list[str] = field(default_factory=list)
    ports: list[int] = field(default_factory=list)
    either: str | float = ""


class SettingsTest(unittest.TestCase):
    def refusal(self, policy: type[Policy], settings: dict[str, object]) -> str:
        with self.assertRaises(PolicyError) as caught:
            configure(policy, settings)
        return str(caught.exception)

    def test_settings_take_their_types_and_the_rest_their_defaults(self) -> None:
        given = {"rack": "a", "tier": "gold", "limits": [{"vms": 2}], "weights": {"x": 1}}
        policy = configure(Fussy, given)
        self.assertEqual(policy, Fussy("a", 1.5, "pack", Tier.GOLD, [Limits(2)], {"x": 1.0}))
        self.assertIsInstance(policy.weights["x"], float)

    def test_a_setting_is_read_as_its_type_needs(self) -> None:
        for given, expected in [
            ({"rack": 7, "zones": 7}, Loose("7", ["7"])),
            ({"rack": True, "zones": [1, True]}, Loose("true", ["1", "true"])),
            ({"zones": "a, 1.10 ,,true"}, Loose(zones=["a", "1.10", "true"])),
            ({"zones": ""}, Loose()),
            ({"rack": "[a,b]", "zones": ["a,b"]}, Loose("[a,b]", ["a,b"])),
            ({"ports": "80, 443"}, Loose(ports=[80, 443])),
            ({"either": 7}, Loose(either=7.0)),
        ]:
            with self.subTest(given):
                self.assertEqual(configure(Loose, given), expected)

    def test_advice_on_a_setting_survives_the_shell(self) -> None:
        for given, advice in [
            ({"rack": 1.10}, """quote it, as in --set 'rack="1.10"'"""),
            ({"zones": [1.10]}, "put it in double quotes"),
            ({"zones": "[a,b]"}, """write --set zones=a,b or --set 'zones=["a","b"]'"""),
            ({"ports": "80,web"}, 'settings.ports[1]: expected a whole number, found "web"'),
        ]:
            with self.subTest(given):
                self.assertIn(advice, self.refusal(Loose, given))

    def test_an_optional_setting_takes_null(self) -> None:
        self.assertIsNone(configure(Fussy, {"rack": "a", "tier": None}).tier)

    def test_a_missing_setting_is_named(self) -> None:
        self.assertEqual(self.refusal(Fussy, {}), "settings: missing field `rack`")

    def test_an_unknown_setting_is_named_before_a_missing_one(self) -> None:
        self.assertIn("unknown field `rak`, expected `rack` or", self.refusal(Fussy, {"rak": "a"}))
        self.assertIn("unknown field `x`, there are no fields", self.refusal(Policy, {"x": 1}))

    def test_a_mistyped_setting_is_named(self) -> None:
        for given, expected in [
            ({"rack": []}, "rack: expected a string, found []"),
            ({"bonus": True}, "bonus: expected a number, found true"),
            ({"mode": "x"}, 'mode: expected "pack" or "spread", found "x"'),
            ({"tier": "tin"}, 'tier: expected "gold", found "tin"'),
            ({"limits": {}}, "limits: expected a list, found {}"),
            ({"limits": [{"vms": 0.5}]}, "limits[0].vms: expected a whole number, found 0.5"),
            ({"weights": {"x": None}}, "weights.x: expected a number, found null"),
        ]:
            with self.subTest(given):
                self.assertEqual(self.refusal(Fussy, {"rack": "a"} | given), f"settings.{expected}")

    def test_a_class_with_fields_must_be_a_dataclass(self) -> None:
        class Plain(Policy):
            rack: str = "a"

        self.assertIn("put @dataclass on Plain", self.refusal(Plain, {}))

    def test_a_type_that_json_lacks_is_named(self) -> None:
        @dataclass
        class Odd(Policy):
            key: bytes

        self.assertIn("settings.key: a setting cannot be", self.refusal(Odd, {"key": "a"}))
