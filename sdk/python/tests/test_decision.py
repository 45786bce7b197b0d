import json
import os.path
import unittest

from shoal_sdk import Host, Policy, PolicyError, Reject, Request, Size, Supply, Verdict
from shoal_sdk._decision import describe
from shoal_sdk.testing import choose, host

VM = Request("web")
HERE = os.path.dirname(__file__)


class Racked(Policy):
    def score(self, vm: Request, host: Host) -> Verdict:
        return -host.vms if host.label("rack") else Reject("no rack")


class Told(Policy):
    def score(self, vm: Request, host: Host) -> Verdict:
        return float(host.label("score") or 0)


class DecisionTest(unittest.TestCase):
    def test_the_highest_score_wins_and_a_rejected_host_never_does(self) -> None:
        rack = {"rack": "a"}
        hosts = [host("ash"), host("birch", labels=rack, vms=[{}]), host("cedar", labels=rack)]
        self.assertEqual(choose(Racked(), VM, hosts), "cedar")
        self.assertIsNone(choose(Racked(), VM, hosts[:1]))

    def test_a_tie_has_no_winner(self) -> None:
        self.assertIsNone(choose(Told(), VM, [host("ash", labels={"score": "-0"}), host("birch")]))

    def test_what_the_agent_would_refuse_is_an_error(self) -> None:
        class Short(Policy):
            def rank(self, vm: Request, hosts: object) -> list[Verdict]:
                return []

        for score in ["nan", "inf", "-inf"]:
            with self.assertRaisesRegex(PolicyError, f"the score {score}, which is not finite"):
                choose(Told(), VM, [host("ash"), host("birch", labels={"score": score})])
        with self.assertRaisesRegex(PolicyError, "returned 0 verdicts for 1 hosts"):
            choose(Short(), VM, [host("ash")])

    def test_a_host_without_room_is_not_offered(self) -> None:
        vm, gpu = Request("web", spec='{"resources": {"gpu": 1}}'), {"gpu": Supply(1, 0)}
        hosts = [
            host("cpu", resources=gpu, used=Size(cpu=13)),
            host("memory", resources=gpu, capacity=Size(memory_mib=1024)),
            host("disk", resources=gpu, capacity=Size(disk_mib=1), needs=Size(disk_mib=2)),
            host("gpu", resources={"gpu": Supply(1, 1)}),
            host("fits", resources=gpu, used=Size(cpu=12), labels={"score": "-1"}),
        ]
        self.assertEqual(choose(Told(), vm, hosts), "fits")

    def test_a_forgotten_return_is_explained(self) -> None:
        class Forgetful(Policy):
            def score(self, vm: Request, host: Host) -> None:
                pass

        with self.assertRaisesRegex(PolicyError, r"a number or Reject\(why\), and not None"):
            choose(Forgetful(), VM, [host("ash")])

    def test_an_exception_has_the_line_of_the_project_and_not_of_a_library(self) -> None:
        try:
            json.loads("")
        except ValueError as error:
            line, text = error.__traceback__.tb_lineno, describe(error, HERE)
        self.assertRegex(text, rf"^test_decision.py:{line}: JSONDecodeError: Expecting value")

    def test_a_policy_error_is_just_its_text(self) -> None:
        self.assertEqual(describe(PolicyError("closed today"), HERE), "closed today")

    def test_a_late_import_says_what_to_do(self) -> None:
        self.assertIn("import it at the top", describe(ModuleNotFoundError("no csv"), HERE))

    def test_load_is_that_of_the_fuller_resource(self) -> None:
        ash = host("ash", used=Size(cpu=6, memory_mib=28 << 10))
        self.assertEqual((ash.load(), ash.load_after()), (0.4375, 0.625))

    def test_a_built_host_answers_look_ups(self) -> None:
        web, gpu = {"app": "web"}, Supply(2, 1)
        ash = host(
            "ash", vms=[web, web, {}], recent_vms=[web], resources={"gpu": gpu}, images=["a"]
        )
        self.assertEqual((ash.vms, ash.vms_with_label("app", "web")), (3, 2))
        self.assertEqual(ash.recent_vms_with_label("app", "web"), 1)
        self.assertEqual((ash.resource("gpu"), ash.resource("tpu")), (gpu, Supply()))
        self.assertEqual((ash.has_image("a"), ash.has_image("b")), (True, False))
