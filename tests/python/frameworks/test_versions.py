"""The lowest versions that are accepted are those that are stated and tested."""

import re
import sys
from importlib import metadata
from types import SimpleNamespace

import pytest
from commands import REPOSITORY

from relight._callbacks.versions import LOWEST, too_old


@pytest.mark.quick
@pytest.mark.lowest
def test_the_lowest_versions_are_stated_and_tested(pytestconfig):
    manual = (REPOSITORY / "docs/limits.md").read_text()
    rows = re.findall(r"^\| (`.*`) \| ([\d.]+) \|", manual, re.MULTILINE)
    assert {name.strip("`"): v for names, v in rows for name in names.split(", ")} == LOWEST

    pinned = (REPOSITORY / "tools/setup/lowest.txt").read_text().replace("-", "_")
    for name in LOWEST.keys() - {"torch"}:
        assert f"\n{name}=={LOWEST[name]}." in pinned
        if pytestconfig.option.markexpr == "lowest":
            assert metadata.version(name).startswith(f"{LOWEST[name]}.")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("version", "is_refused"),
    [("0.9.6", True), ("0.14.1", True), ("0.15.0.dev0", False), ("1.0", False), ("unknown", False)],
)
def test_only_a_version_that_is_known_to_be_older_is_refused(version, is_refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "trl", SimpleNamespace(__version__=version))
    assert (too_old("trl") is not None) == is_refused
