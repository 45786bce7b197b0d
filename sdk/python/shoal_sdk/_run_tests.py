"""Runs a project's unit tests for `shoal plugin test`.

`python -m unittest` fails when it finds no tests, but a project may have only case files.
"""

import sys
import unittest


def main() -> int:
    """Runs the tests in the current folder, and returns the exit code."""
    tests = unittest.defaultTestLoader.discover(".")
    if tests.countTestCases() == 0:
        print(
            "No unit test ran: there is no unittest.TestCase in a test*.py file. "
            "For pytest-style tests, run `PYTHONPATH=.shoal/sdk/python pytest`.",
            file=sys.stderr,
        )
        return 0
    runner = unittest.TextTestRunner(warnings=None if sys.warnoptions else "default")
    return 0 if runner.run(tests).wasSuccessful() else 1


if __name__ == "__main__":
    sys.exit(main())
