"""The lowest versions that are accepted are those that are stated and tested."""

import re
from importlib import metadata

import pytest
from commands import REPOSITORY

from relight._callbacks.versions import LOWEST


@pytest.mark.quick
@pytest.mark.lowest
def test_the_lowest_versions_are_stated_and_tested(pytestconfig):
    manual = (REPOSITORY / "docs/frameworks.md").read_text()
    rows = re.findall(r"^\| (`.*`) \| ([\d.]+) \|", manual, re.MULTILINE)
    assert {name.strip("`"): v for names, v in rows for name in names.split(", ")} == LOWEST

    pinned = (REPOSITORY / "tools/setup/lowest.txt").read_text().replace("-", "_")
    for name in LOWEST.keys() - {"torch"}:
        assert f"\n{name}=={LOWEST[name]}." in pinned
        if pytestconfig.option.markexpr == "lowest":
            assert metadata.version(name).startswith(f"{LOWEST[name]}.")
