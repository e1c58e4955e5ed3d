"""tests/dist runs the commands of install.md. The others need a reader's own programs."""

import functools
import re

import pytest
from manual import REPOSITORY, output_of, samples

from relight import _abi


@functools.cache
def flags_of(subcommand: str) -> set[str]:
    """Also fails for a subcommand that does not exist, which would get the main help."""
    assert re.search(rf"^ +{subcommand} ", output_of(_abi.command(), "--help"), re.MULTILINE)
    options = output_of(_abi.command(), subcommand, "--help").partition("\nExample")[0]
    return set(re.findall(r"--[\w-]+", options))


@pytest.mark.parametrize("page", sorted({sample.page for sample in samples("sh")}))
def test_the_commands_parse_and_their_flags_and_targets_exist(page):
    code = "".join(sample.code for sample in samples("sh") if sample.page == page)
    output_of("bash", "-n", input=code)
    bare = re.sub(r"\\\n|#.*|'[^'\n]*'|\"[^\"\n]*\"", " ", code)
    for subcommand, rest in re.findall(r"(?:^|[\s!])relight +([a-z]+)([^\n|;&]*)", bare):
        assert set(re.findall(r"--[\w-]+", rest.partition(" -- ")[0])) <= flags_of(subcommand)
    targets = re.findall(r"^([\w-]+):", (REPOSITORY / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"\bmake ([a-z][\w-]*)", bare)) <= set(targets)


def test_the_reference_has_each_flag_and_no_other():
    reference = (REPOSITORY / "docs/reference.md").read_text().partition("\n## Environment")[0]
    subcommands = re.findall(r"^  ([a-z]+)  ", output_of(_abi.command(), "--help"), re.MULTILINE)
    flags = set().union(*map(flags_of, subcommands)) - {"--help"}
    assert set(re.findall(r"--[a-z][\w-]*", reference)) == flags
