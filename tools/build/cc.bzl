"""Bazel's C++ rules, with the precompiled headers."""

# Optimizing the tests takes longer than running them.
UNOPTIMIZED = ["-O0", "-U_FORTIFY_SOURCE"]

def _precompiled(rule, header, srcs = [], deps = [], copts = [], **kwargs):
    if srcs and deps:
        deps = deps + [Label("//tools/build:" + header)]
        copts = copts + ["-include", header + ".h"]
    rule(srcs = srcs, deps = deps, copts = copts, **kwargs)

def cc_library(name, **kwargs):
    _precompiled(native.cc_library, "for_sources", name = name, **kwargs)

def cc_test(name, **kwargs):
    _precompiled(native.cc_test, "for_tests", name = name, copts = UNOPTIMIZED, **kwargs)

def cc_test_library(name, **kwargs):
    """Test cases, or code that they share."""
    _precompiled(native.cc_library, "for_tests", name = name, copts = UNOPTIMIZED, testonly = True, **kwargs)
