"""tests/dist runs the README's program. LibTorch's and MPI's samples have examples that run."""

import os
import re
from pathlib import Path

import pytest
from manual import REPOSITORY, Sample, output_of, samples

COMPILED_PAGES = {"README.md", "cpp.md"}


def compile_together(blocks: list[Sample], *flags: str) -> None:
    """Each block becomes a function, since the headers take most of the time."""
    includes, bodies = ['#include "scaffold.h"'], []
    for number, block in enumerate(blocks):
        includes += re.findall(r"^#include .*", block.code, re.MULTILINE)
        code = re.sub(r"^#include .*", "", block.code, flags=re.MULTILINE)
        code = f'\n#line {block.line} "{block.page}"\n{code}'
        name = f"void sample_{number}("
        whole = "int main(" in code
        bodies.append(code.replace("int main(", name) if whole else f"{name}void) {{{code}}}")
    assert bodies
    cuda = os.environ["CUDA_HOME"]
    output_of(
        os.environ.get("CC", "gcc"),
        *[*flags, "-Wall", "-Werror", "-Wno-unused", "-fsyntax-only", "-"],
        *[f"-I{REPOSITORY}/include", f"-I{Path(__file__).parent}"],
        *[f"-isystem{cuda}/include", f"-isystem{cuda}/targets/x86_64-linux/include"],
        input="\n".join(includes + bodies),
    )


def test_the_cpp_samples_compile():
    blocks = [block for block in samples("cpp") if block.page in COMPILED_PAGES]
    compile_together(blocks, "-xc++", "-std=c++17")


def test_the_c_samples_compile():
    blocks = [block for block in samples("c") if block.page in COMPILED_PAGES]
    compile_together(blocks, "-xc", "-std=c99")


@pytest.mark.parametrize(
    "sample", [block for block in samples("cpp") if block.page not in COMPILED_PAGES], ids=str
)
def test_a_sample_for_another_library_uses_names_that_exist(sample):
    headers = "".join(path.read_text() for path in REPOSITORY.glob("include/relight/*.h*"))
    declared = set(re.findall(r"\w+", re.sub(r"//.*", "", headers)))
    used = re.findall(r"(?:\brelight::|\brun\.|\boptions\.|\b(?=RELIGHT_))(\w+)", sample.code)
    assert set(used) <= declared
