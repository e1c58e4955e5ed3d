"""Has GCC parse the libraries' headers once, which halves the time to compile most of our files."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")

def _precompile(ctx, toolchain, context, source, output):
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain, requested_features = ctx.features)
    variables = cc_common.create_compile_variables(
        cc_toolchain = toolchain,
        feature_configuration = features,
        user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts + ctx.attr.copts + ["-w"],
        include_directories = context.includes,
        quote_include_directories = context.quote_includes,
        system_include_directories = context.system_includes,
        preprocessor_defines = context.defines,
        use_pic = True,
    )
    flags = cc_common.get_memory_inefficient_command_line(
        feature_configuration = features,
        action_name = "c++-compile",
        variables = variables,
    )
    ctx.actions.run(
        executable = toolchain.compiler_executable,
        arguments = flags + ["-xc++-header", source.path, "-o", output.path],
        inputs = depset([source], transitive = [context.headers, toolchain.all_files]),
        outputs = [output],
        mnemonic = "Precompile",
        use_default_shell_env = True,
    )

def _precompiled_header_impl(ctx):
    toolchain = find_cpp_toolchain(ctx)
    context = cc_common.merge_compilation_contexts(
        compilation_contexts = [dep[CcInfo].compilation_context for dep in ctx.attr.deps],
    )

    # A compiler that cannot use the precompiled form reads this instead. It includes the same
    # headers, so that whatever compiles in one way compiles in the other.
    files = [ctx.actions.declare_file("precompiled/%s.h" % ctx.label.name)]
    ctx.actions.write(files[0], "".join(["#include %s\n" % header for header in ctx.attr.headers]))
    if "clang" not in toolchain.compiler:
        files.append(ctx.actions.declare_file("precompiled/%s.h.gch" % ctx.label.name))
        _precompile(ctx, toolchain, context, files[0], files[1])
    own = cc_common.create_compilation_context(headers = depset(files), quote_includes = depset([files[0].dirname]))
    return [CcInfo(compilation_context = cc_common.merge_compilation_contexts(compilation_contexts = [own, context]))]

precompiled_header = rule(
    _precompiled_header_impl,
    doc = "Offers NAME.h for `-include`. It passes on the headers of `deps`, but not their code.",
    attrs = {
        "copts": attr.string_list(),
        "deps": attr.label_list(providers = [CcInfo]),
        "headers": attr.string_list(),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
    fragments = ["cpp"],
    toolchains = use_cpp_toolchain(),
)
