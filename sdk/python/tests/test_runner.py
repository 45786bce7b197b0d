import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

CASE = "import unittest\nclass T(unittest.TestCase):\n    def test(self): self.assertTrue({})"


def run(source: str) -> tuple[int, str]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_policy.py").write_text(source)
        env = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parents[1])}
        command = [sys.executable, "-B", "-m", "shoal_sdk._run_tests"]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    return done.returncode, done.stderr


class RunnerTest(unittest.TestCase):
    def test_finding_no_test_is_said_and_is_no_failure(self) -> None:
        code, said = run("def test_plain(): assert False")
        self.assertEqual(code, 0)
        self.assertIn("No unit test ran", said)
        self.assertNotIn("OK", said)

    def test_tests_that_are_found_decide_the_outcome(self) -> None:
        for source, expected in [(CASE.format(True), 0), (CASE.format(False), 1), ("broken(", 1)]:
            with self.subTest(source):
                code, said = run(source)
                self.assertEqual(code, expected)
                self.assertIn("Ran 1 test", said)
