import unittest

from shoal_sdk import Request, Size
from shoal_sdk.testing import choose, host

from policy import PreferRack


class PreferRackTest(unittest.TestCase):
    def test_a_busy_host_in_the_rack_beats_an_idle_one_outside_it(self) -> None:
        hosts = [
            host("ash", labels={"rack": "b"}),
            host("birch", labels={"rack": "a"}, used=Size(cpu=8)),
        ]
        self.assertEqual(choose(PreferRack(rack="a"), Request("web"), hosts), "birch")

    def test_without_racks_the_least_loaded_host_wins(self) -> None:
        hosts = [host("ash", used=Size(cpu=8)), host("birch")]
        self.assertEqual(choose(PreferRack(), Request("web"), hosts), "birch")
