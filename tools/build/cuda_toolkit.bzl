"""Presents an installed CUDA toolkit, NVIDIA's layout or conda-forge's, as a repository."""

_BUILD = """
package(default_visibility = ["//visibility:public"])

cc_library(name = "headers", hdrs = glob(["include/**"]), includes = ["include"])

cc_library(
    name = "cudart",
    srcs = ["libcudart_static.a"],
    linkopts = ["-ldl", "-lrt", "-lpthread"],
    deps = [":headers"],
)

[cc_library(name = name, linkopts = {search} + ["-l" + name], deps = [":cudart"]) for name in ["cublas", "cudnn"]]

# Optional: code asks whether its header exists.
cc_library(name = "nccl", linkopts = {search} + ["-lnccl"] if glob(["libnccl.so"]) else [], deps = [":cudart"])
"""

def _existing(ctx, paths):
    return [ctx.path(path) for path in paths if ctx.path(path).exists]

def _cuda_toolkit_impl(ctx):
    root = ctx.os.environ.get(ctx.attr.variable) or ctx.os.environ.get("CUDA_HOME", "/usr/local/cuda")
    if not ctx.path(root + "/bin/nvcc").exists:
        fail("%s has no bin/nvcc. Set CUDA_HOME to a CUDA toolkit." % root)
    target = root + "/targets/x86_64-linux"

    includes = _existing(ctx, [target + "/include", root + "/include", "/usr/include/x86_64-linux-gnu", "/usr/include"])
    headers = {header.basename: header for header in includes[0].readdir()}
    for folder in includes[1:]:  # cuDNN and NCCL are often installed beside the toolkit.
        for header in folder.readdir():
            if header.basename.startswith(("cudnn", "nccl")):
                headers.setdefault(header.basename, header)
    for name, header in headers.items():
        ctx.symlink(header, "include/" + name)

    libraries = _existing(ctx, [target + "/lib", root + "/lib64", root + "/lib", "/usr/lib/x86_64-linux-gnu"])
    search = []
    for name in ["libcudart_static.a", "libcublas.so", "libcudnn.so", "libnccl.so"]:
        for library in _existing(ctx, ["%s/%s" % (folder, name) for folder in libraries])[:1]:
            # Linked one by one, so that the system's folder never precedes the compiler's sysroot.
            ctx.symlink(library, name)
            search.append("-Wl,-rpath,%s" % library.dirname)
    search = ["-L%s" % ctx.path("."), "-Wl,--allow-shlib-undefined"] + depset(search).to_list()

    ctx.file("defs.bzl", "NVCC = %r\n" % (root + "/bin/nvcc"))
    ctx.file("BUILD.bazel", _BUILD.format(search = search))

cuda_toolkit = repository_rule(
    _cuda_toolkit_impl,
    attrs = {"variable": attr.string(doc = "The environment variable that names the toolkit's folder.")},
    environ = ["CUDA_HOME", "KERNEL_CUDA_HOME"],
)
