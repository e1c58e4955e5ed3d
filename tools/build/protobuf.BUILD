# Upstream's BUILD file needs rule sets for Java, Python and packaging. This builds the C++ part.
package(default_visibility = ["//visibility:public"])

ROOT = "src/google/protobuf/"

TESTS = [
    "**/*test*",
    "**/*mock*",
]

cc_library(
    name = "protobuf",
    srcs = glob(
        [ROOT + folder + "*.cc" for folder in [
            "",
            "io/",
            "stubs/",
            "util/",
            "util/internal/",
        ]],
        exclude = TESTS + [
            "**/field_comparator.cc",
            "**/message_differencer.cc",
        ],
    ) + [ROOT + "stubs/bytestream.cc"],  # Its name contains "test".
    hdrs = glob([
        ROOT + "**/*.h",
        ROOT + "**/*.inc",
    ]),
    includes = ["src"],
    linkopts = ["-lpthread"],
)

cc_binary(
    name = "protoc",
    srcs = ["@relight//tools/build:protoc_main.cc"] + glob(
        [ROOT + "compiler/cpp/*.cc"],
        exclude = TESTS,
    ) + [ROOT + "compiler/" + name + ".cc" for name in [
        "code_generator",
        "command_line_interface",
        "importer",
        "parser",
        "plugin.pb",
        "subprocess",
        "zip_writer",
    ]],
    deps = [":protobuf"],
)
