workspace(name = "relight")

load("//tools/build:deps.bzl", "relight_deps")
load("//tools/build:stand_ins.bzl", "rule_set_stand_ins")

rule_set_stand_ins()

relight_deps()
