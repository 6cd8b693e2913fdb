"""A pytest plugin that names what a run left out, and with ORCHESTRATE_TEST_EVERYTHING fails it for that."""

import os
from collections import Counter

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return refuse_skip((yield))


def refuse_skip(report):
    if os.environ.get("ORCHESTRATE_TEST_EVERYTHING") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"nothing may be left out here: {reason(report)}"
    return report


def reason(report):
    return report.longrepr[2].removeprefix("Skipped: ")


def pytest_terminal_summary(terminalreporter):
    reasons = Counter(map(reason, terminalreporter.stats.get("skipped", [])))
    if reasons:
        terminalreporter.section(
            f"LEFT OUT: {reasons.total()} tests did not run", "!", yellow=True, bold=True
        )
        for why, count in reasons.most_common():
            terminalreporter.line(f"{count:4}  {why}", yellow=True)
