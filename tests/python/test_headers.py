"""What relight.hpp refuses at compile time. All cases share one run of the compiler."""

import os
import re
import subprocess
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[2] / "include"
PRELUDE = """
#include <bitset>
#include <chrono>
#include <complex>
#include <optional>
#include <random>
#include <span>
#include "relight/relight.hpp"
struct Layer { int width; float* weights; };
struct Net { double rate; Layer layers[2]; };
struct Totals { long count; float sums[100]; bool done; };
struct Mixed { Totals totals; std::optional<double> best; std::mt19937 random; unsigned bit : 1; };
class Matrix { float m[4]; public: float* data(); const float* data() const; };
"""
REFUSED = [
    'float* v; run.Track("", v)',
    'int* v[2]; run.Track("", v)',
    'char* v[2]; run.Track("", v, {2})',
    'std::array<float*, 2> v; run.Track("", v)',
    'std::vector<double*> v; run.Track("", v)',
    'std::span<float> v; run.Track("", v)',
    'std::span<const float, 4> v(w); run.Track("", v)',
    'std::vector<std::span<int>> v; run.Track("", v)',
    'std::string_view v; run.Track("", v)',
    'std::optional<float*> v; run.Track("", v)',
    'std::vector<int>::iterator v; run.Track("", v)',
    'auto v = std::ref(w); run.Track("", v)',
    'Layer v; run.Track("", v)',
    'Net v; run.Track("", v)',
    'run.Track("", w, {4}, RELIGHT_F8_E4M3)',
    'run.Track("", w, RELIGHT_F32, {4}, RELIGHT_I32)',
]
ACCEPTED = [
    'run.Track("", w); run.Track("", w, {4}); run.Track("", w, RELIGHT_ALLOW_NON_FINITE)',
    'float* v = w; run.Track("", v, {}); run.Track("", v, {4}, 0)',
    'run.Track("", w, {4}, RELIGHT_FROZEN); run.Track("", w, {4}, RELIGHT_FROZEN | 1U)',
    'std::array<std::array<double, 2>, 3> v; run.Track("", v)',
    'std::vector<Totals> v; run.Track("", v)',
    'Mixed v; run.Track("", v)',
    'Matrix v; run.Track("", v)',
    'std::normal_distribution<float> v; run.Track("", v)',
    'std::bitset<99> v; run.Track("", v)',
    'std::complex<double> v; run.Track("", v)',
    'std::chrono::seconds v; run.Track("", v)',
]


def test_addresses_and_misplaced_dtypes_do_not_compile(tmp_path: Path) -> None:
    cases = REFUSED + ACCEPTED
    source = PRELUDE + "".join(
        f'#line 1 "case{number}"\nvoid F{number}(relight::Run& run, float (&w)[4]) {{ {case}; }}\n'
        for number, case in enumerate(cases)
    )
    (tmp_path / "cases.cc").write_text(source)
    flags = [
        "-std=c++20",
        "-fsyntax-only",
        "-Wall",
        "-Wextra",
        "-Wno-unused-parameter",
        f"-I{INCLUDE}",
    ]
    command = [os.environ.get("CXX", "c++"), *flags, "cases.cc"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stderr
    blamed = sorted({int(number) for number in re.findall(r"^case(\d+):1:", said, re.MULTILINE)})
    assert [cases[number] for number in blamed] == REFUSED, said
    assert "warning" not in said
    assert "would save an address" in said and "The dtype comes before the shape" in said
