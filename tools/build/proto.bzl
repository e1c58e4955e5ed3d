"""C++ code from a .proto file."""

load(":cc.bzl", "cc_library")

def _protoc_impl(ctx):
    source = ctx.file.src
    root = ctx.label.workspace_root or "."  # It is external/NAME in a consumer's build.
    stem = source.basename.removesuffix(".proto")
    outputs = [ctx.actions.declare_file(stem + ending) for ending in [".pb.cc", ".pb.h"]]
    ctx.actions.run(
        executable = ctx.executable._protoc,
        arguments = ["-I" + root, "--cpp_out=%s/%s" % (ctx.bin_dir.path, root), source.path],
        inputs = [source] + ctx.files.imports,
        outputs = outputs,
        env = {"ASAN_OPTIONS": "detect_leaks=0"},
        mnemonic = "Protoc",
    )
    return [DefaultInfo(files = depset(outputs))]

_protoc = rule(_protoc_impl, attrs = {
    "imports": attr.label_list(allow_files = [".proto"]),
    "src": attr.label(allow_single_file = [".proto"]),
    # Built as the library is, so that Protobuf is compiled only once.
    "_protoc": attr.label(default = "@com_google_protobuf//:protoc", executable = True, cfg = "target"),
})

def proto_cc_library(name, imports = [], **kwargs):
    """Compiles NAME.proto. `imports` names the targets that it imports, directly or not."""
    labels = [other if ":" in other else ":" + other for other in imports]
    _protoc(name = name + "_source", src = name + ".proto", imports = [label + ".proto" for label in labels])
    cc_library(
        name = name,
        srcs = [name + "_source"],
        hdrs = [name + "_source"],
        deps = labels + [Label("@com_google_protobuf//:protobuf")],
        **kwargs
    )
