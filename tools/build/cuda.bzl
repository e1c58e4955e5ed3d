"""Rules that run nvcc."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")
load("@kernel_cuda//:defs.bzl", KERNEL_NVCC = "NVCC")
load("@local_cuda//:defs.bzl", "NVCC")

def _gencode(architectures):
    # The PTX lets the driver compile for any architecture that has no cubin here.
    return ["-gencode=arch=compute_75,code=compute_75"] + [
        "-gencode=arch=compute_%d,code=sm_%d" % (arch, arch)
        for arch in architectures
    ]

def _nvcc_impl(ctx):
    toolchain = find_cpp_toolchain(ctx)
    context = cc_common.merge_compilation_contexts(
        compilation_contexts = [dep[CcInfo].compilation_context for dep in ctx.attr.deps],
    )
    outputs = []
    for source in ctx.files.srcs:
        output = ctx.actions.declare_file("_nvcc/%s/%s%s" % (ctx.label.name, source.basename, ctx.attr.suffix))
        args = ctx.actions.args()
        args.add_all([source, "-o", output, "-ccbin", toolchain.compiler_executable])
        args.add_all(["-std=c++17", "-O2", "-I.", "-Werror=all-warnings", "-Xcompiler=-fPIC,-Wall,-Wextra,-Werror"])
        args.add_all(ctx.attr.flags)
        args.add_all(context.defines, format_each = "-D%s")
        args.add_all(depset(transitive = [context.includes, context.quote_includes]), format_each = "-I%s")
        args.add_all(context.system_includes, before_each = "-isystem")
        ctx.actions.run(
            executable = ctx.attr.nvcc,
            arguments = [args],
            inputs = depset([source], transitive = [context.headers, toolchain.all_files]),
            outputs = [output],
            mnemonic = "Nvcc",
            use_default_shell_env = True,
        )
        outputs.append(output)
    return [DefaultInfo(files = depset(outputs))]

_nvcc = rule(
    _nvcc_impl,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "flags": attr.string_list(),
        "nvcc": attr.string(),
        "srcs": attr.label_list(allow_files = [".cu"]),
        "suffix": attr.string(),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
    fragments = ["cpp"],
    toolchains = use_cpp_toolchain(),
)

def cuda_library(name, srcs, hdrs = [], deps = [], nvcc_flags = _gencode([75, 90]), **kwargs):
    """A library of .cu files, compiled as a trainer would: the local toolkit, with cudart."""
    testonly = kwargs.get("testonly", False)
    native.cc_library(name = name + "_headers", hdrs = hdrs, deps = deps + [Label("@local_cuda//:cudart")], testonly = testonly)
    _nvcc(
        name = name + "_objects",
        srcs = srcs,
        deps = [name + "_headers"],
        flags = ["-c", "-lineinfo"] + nvcc_flags,
        nvcc = NVCC,
        suffix = ".pic.o",
        testonly = testonly,
    )
    native.cc_library(name = name, srcs = [name + "_objects"], hdrs = hdrs, deps = [name + "_headers"], linkstatic = True, **kwargs)

def embedded_kernels(name, src, symbol, deps = [], **kwargs):
    """A library that defines `relight::<symbol>[]` as a fat binary for cuModuleLoadData."""
    _nvcc(
        name = name + "_fatbin",
        srcs = [src],
        deps = deps,
        # A cubin also serves the later minor versions of its architecture.
        flags = ["-fatbin", "-Wno-deprecated-gpu-targets"] + _gencode([60, 70, 75, 80, 90, 100, 120]),
        nvcc = KERNEL_NVCC,
        suffix = ".fatbin",
    )
    embed = Label("//tools/build:embed.sh")
    native.genrule(
        name = name + "_source",
        srcs = [name + "_fatbin"],
        outs = [name + ".cc"],
        cmd = "$(location %s) %s $< > $@" % (embed, symbol),
        tools = [embed],
    )
    native.cc_library(name = name, srcs = [name + "_source"], **kwargs)
