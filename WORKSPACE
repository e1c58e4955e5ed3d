workspace(name = "relight")

load("//tools/build:deps.bzl", "relight_deps")

relight_deps()
