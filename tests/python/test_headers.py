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
    # A wrong call is reported once for each type of data, so each of these has its own.
    'short* v = 0; run.Track("", v, 3, 4)',
    'long* v = 0; run.Track("", v, RELIGHT_FROZEN | RELIGHT_REPLICATED)',
    'double* v = 0; run.Track("", v, {1e3})',
    'unsigned* v = 0; run.Track("", v, RELIGHT_I32)',
    'std::vector<float> v; run.Track("", v, {v.size()})',
    'run.Track("", 5)',
    'void* v = w; run.Track("", v, {4})',
    'const float* v = w; run.Track("", v, 4)',
    'std::vector<bool> v; run.Track("", v)',
    'std::map<int, int> v; run.Track("", v)',
    'std::vector<std::string> v; run.Track("", v)',
]
ACCEPTED = [
    'run.Track("", w); run.Track("", w, {4}); run.Track("", w, RELIGHT_ALLOW_NON_FINITE)',
    'float* v = w; run.Track("", v, {}); run.Track("", v, {4}, 0)',
    'run.Track("", w, {4}, RELIGHT_FROZEN); run.Track("", w, {4}, RELIGHT_FROZEN | 1U)',
    'std::array<std::array<double, 2>, 3> v; run.Track("", v)',
    'std::vector<Totals> v; run.Track("", v)',
    'size_t n = 2; run.Track("", w, {n, 2}); run.Track("", w, RELIGHT_F32, n, RELIGHT_FROZEN)',
    'auto flags = RELIGHT_FROZEN | RELIGHT_REPLICATED; flags |= 1; run.Track("", w, {4}, flags)',
    'size_t n = 4; run.TrackShard("", w, {{n}, {0}, std::vector<unsigned>{4}})',
    '__half* v = 0; run.Track("", v, 4)',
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
    assert "warning" not in said and "candidate" not in said
    assert said.count("error: ") == len(REFUSED), said
    assert "would save an address" in said and "The dtype comes before the shape" in said
