"""Presents an installed Open MPI as a repository. Without one, what depends on it is not built."""

_BUILD = """
package(default_visibility = ["//visibility:public"])

cc_library(
    name = "mpi",
    hdrs = glob(["include/*.h"]),
    defines = ["OMPI_SKIP_MPICXX"],
    includes = ["include"],
    linkopts = {linkopts},
    target_compatible_with = {constraints},
)

cc_library(name = "mpirun_path", hdrs = ["include/mpirun_path.h"], includes = ["include"])
"""

def _ask(ctx, wrapper, what):
    result = ctx.execute([wrapper, "--showme:" + what]) if wrapper else None
    return result.stdout.strip().split(" ") if result and result.return_code == 0 else []

def _first(ctx, folders, name):
    paths = [ctx.path("%s/%s" % (folder, name)) for folder in folders]
    return ([path for path in paths if path.exists] + [None])[0]

def _open_mpi_impl(ctx):
    root = ctx.os.environ.get("MPI_HOME")
    wrapper = _first(ctx, [root], "bin/mpicc") if root else ctx.which("mpicc")
    header = _first(ctx, _ask(ctx, wrapper, "incdirs"), "mpi.h")
    library = _first(ctx, _ask(ctx, wrapper, "libdirs"), "libmpi.so")
    mpirun = wrapper and _first(ctx, [wrapper.dirname], "mpirun")
    found = bool(header and library and mpirun)

    linkopts = []
    if found:
        for name in ["mpi.h", "mpi_portable_platform.h"]:
            ctx.symlink(header.dirname.get_child(name), "include/" + name)
        ctx.symlink(library, "libmpi.so")
        linkopts = ["-L%s" % ctx.path("."), "-Wl,--allow-shlib-undefined", "-Wl,-rpath,%s" % library.dirname, "-lmpi"]
    ctx.file("include/mpirun_path.h", '#define RELIGHT_MPIRUN_PATH "%s"\n' % (mpirun if found else ""))
    ctx.file("defs.bzl", "HAS_MPI = %r\n" % found)
    ctx.file("BUILD.bazel", _BUILD.format(
        constraints = [] if found else ["@platforms//:incompatible"],
        linkopts = linkopts,
    ))

open_mpi = repository_rule(_open_mpi_impl, environ = ["MPI_HOME"])
