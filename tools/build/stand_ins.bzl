"""Tiny stand-ins for the rule sets that Bazel 7 would download even for plain C++.

They are for Relight's own workspace alone. In a consumer's, they would empty every `py_test`.
"""

load("@bazel_tools//tools/build_defs/repo:utils.bzl", "maybe")

def _files_impl(ctx):
    for path, text in ctx.attr.files.items():
        ctx.file(path, text, executable = False)

_files = repository_rule(_files_impl, attrs = {"files": attr.string_dict()})

def _forward(rules):
    return "".join(["def %s(**kwargs):\n    native.%s(**kwargs)\n" % (rule, rule) for rule in rules])

def _ignore(rules):
    return "".join(["def %s(name, **kwargs):\n    native.filegroup(name = name)\n" % rule for rule in rules])

_SELECTS = """
def _any_of(name, match_any, visibility = None):
    choices = {setting: setting for setting in match_any[:-1]} | {"//conditions:default": match_any[-1]}
    native.alias(name = name, actual = select(choices), visibility = visibility)

selects = struct(config_setting_group = _any_of)
"""

# buildifier: disable=unnamed-macro
def rule_set_stand_ins():
    maybe(_files, name = "rules_cc", files = {
        "cc/BUILD": "",
        "cc/defs.bzl": _forward(["cc_binary", "cc_import", "cc_library", "cc_test", "cc_toolchain", "cc_toolchain_suite"]),
    })
    maybe(_files, name = "rules_python", files = {
        "python/BUILD": "",
        "python/defs.bzl": _ignore(["py_binary", "py_library", "py_test"]),
    })
    maybe(_files, name = "bazel_skylib", files = {
        "BUILD": "",
        "bzl_library.bzl": _ignore(["bzl_library"]),
        "lib/BUILD": "",
        "lib/selects.bzl": _SELECTS,
    })
