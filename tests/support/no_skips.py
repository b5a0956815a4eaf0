"""A pytest plugin for CI, which installs everything: there, a skip means that a test has stopped running unnoticed."""

import re

import pytest

_EXCUSED = re.compile("GPU|not permitted")
"""What no install can provide."""


def _fail_skip(report):
    if report.skipped and not hasattr(report, "wasxfail") and not _EXCUSED.search(report.longrepr[2]):
        report.outcome, report.longrepr = "failed", f"Nothing may be skipped here. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skip((yield))
