"""Repeats each fault test, and exits 1 unless all pass with every process gone within 15 s."""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-n0", "tests/supervisor"]
LIMIT_S = 15


def fault_tests():
    listed = subprocess.check_output([*PYTEST, "--collect-only"], text=True).split()
    return list(
        dict.fromkeys(name.partition("::")[2].partition("[")[0] for name in listed if "[0" in name and "::" in name)
    )


def repeat(test, rounds):
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.xml")
        options = ["-k", test, f"--junitxml={report}", "-o", "junit_family=legacy", f"--basetemp={scratch}/tests"]
        ran = subprocess.run(
            [*PYTEST, *options], env=os.environ | {"FAULT_ROUNDS": str(rounds)}, capture_output=True, text=True
        )
        cases = ElementTree.parse(report).findall(".//testcase")
    worst = max((float(one.get("value")) for case in cases for one in case.iter("property")), default=LIMIT_S)
    passed = sum(not any(case.find(kind) is not None for kind in ("failure", "error", "skipped")) for case in cases)
    print(f"| {test} | {passed} of {len(cases)} | {worst:.1f} |", flush=True)
    if ran.returncode:
        print(ran.stdout, file=sys.stderr)
    return ran.returncode == 0 and worst < LIMIT_S


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tests", nargs="*", help="default: all")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--jobs", type=int, default=1, help="tests that run side by side")
    arguments = parser.parse_args()
    print("| Test | Passed | Longest until all were gone, s |\n| --- | --- | --- |")
    with ThreadPoolExecutor(arguments.jobs) as pool:
        sys.exit(not all([*pool.map(lambda test: repeat(test, arguments.rounds), arguments.tests or fault_tests())]))


if __name__ == "__main__":
    main()
