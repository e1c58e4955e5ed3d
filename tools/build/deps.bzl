"""External repositories. Where a consumer has already defined one, theirs is used."""

load("@bazel_tools//tools/build_defs/repo:utils.bzl", "maybe")
load(":cuda_toolkit.bzl", "cuda_toolkit")
load(":mpi.bzl", "open_mpi")

def _archive_impl(ctx):
    attr = ctx.attr
    folder = ctx.os.environ.get("SOURCE_ARCHIVES")
    if folder and ctx.path(folder + "/" + attr.debian_file).exists:
        archive = folder + "/" + attr.debian_file
        found = ctx.execute(["sha256sum", archive]).stdout[:64]
        if found != (attr.debian_sha256 or attr.sha256):
            fail("%s has the wrong checksum, %s. Delete its folder to fetch it again." % (archive, found))
        ctx.extract(archive, stripPrefix = attr.debian_prefix or attr.strip_prefix)
    else:
        ctx.download_and_extract(attr.url, sha256 = attr.sha256, stripPrefix = attr.strip_prefix)
    if attr.build_file or attr.build_text:
        ctx.delete("BUILD")
        ctx.delete("BUILD.bazel")
        ctx.file("BUILD.bazel", attr.build_text or ctx.read(attr.build_file))

# Unpacks Debian's copy of a source archive if set-up has fetched one, and upstream's otherwise.
_archive = repository_rule(
    _archive_impl,
    environ = ["SOURCE_ARCHIVES"],
    attrs = {
        "build_file": attr.label(),
        "build_text": attr.string(),
        "debian_file": attr.string(),
        "debian_prefix": attr.string(),
        "debian_sha256": attr.string(),
        "sha256": attr.string(),
        "strip_prefix": attr.string(),
        "url": attr.string(),
    },
)

def _library(name, hdrs, include, srcs = [], **more):
    return "cc_library(name = %r, srcs = glob(%r), hdrs = glob(%r), includes = [%r], %s)" % (
        name,
        srcs,
        hdrs,
        include,
        ", ".join(["%s = %r" % item for item in dict(more, visibility = ["//visibility:public"]).items()]),
    )

_RE2_ABSEIL = [
    "base",
    "base:core_headers",
    "container:fixed_array",
    "container:flat_hash_map",
    "container:flat_hash_set",
    "container:inlined_vector",
    "hash",
    "log:absl_check",
    "log:absl_log",
    "strings",
    "strings:str_format",
    "synchronization",
    "types:optional",
    "types:span",
]

# buildifier: disable=unnamed-macro
def relight_deps():
    """Declares every repository that Relight needs."""
    maybe(cuda_toolkit, name = "local_cuda", variable = "CUDA_HOME")
    maybe(cuda_toolkit, name = "kernel_cuda", variable = "KERNEL_CUDA_HOME")
    maybe(open_mpi, name = "local_mpi")
    maybe(
        _archive,
        name = "com_google_absl",
        debian_file = "abseil_20240722.0.orig.tar.gz",
        debian_prefix = "abseil-20240722.0",
        debian_sha256 = "df6d1f5ef540725f3851201176a60486aab332410788465c9877910bb471c34a",
        sha256 = "f50e5ac311a81382da7fa75b97310e4b9006474f9560ac46f54a9967f07d4ae3",
        strip_prefix = "abseil-cpp-20240722.0",
        url = "https://github.com/abseil/abseil-cpp/releases/download/20240722.0/abseil-cpp-20240722.0.tar.gz",
    )
    maybe(
        _archive,
        name = "com_google_protobuf",
        build_file = Label("//tools/build:protobuf.BUILD"),
        debian_file = "protobuf_3.21.12.orig.tar.gz",
        sha256 = "930c2c3b5ecc6c9c12615cf5ad93f1cd6e12d0aba862b572e076259970ac3a53",
        strip_prefix = "protobuf-3.21.12",
        url = "https://github.com/protocolbuffers/protobuf/archive/v3.21.12.tar.gz",
    )
    maybe(
        _archive,
        name = "com_google_googletest",
        debian_file = "googletest_1.12.1.orig.tar.gz",
        sha256 = "81964fe578e9bd7c94dfdb09c8e4d6e6759e19967e397dbea48d1c10e45d0df2",
        strip_prefix = "googletest-release-1.12.1",
        url = "https://github.com/google/googletest/archive/refs/tags/release-1.12.1.tar.gz",
    )
    maybe(
        _archive,
        name = "com_googlesource_code_re2",
        build_text = _library(
            "re2",
            ["re2/*.h", "util/*.h"],
            ".",
            srcs = ["re2/*.cc", "util/rune.cc", "util/strutil.cc"],
            deps = ["@com_google_absl//absl/" + name for name in _RE2_ABSEIL],
        ),
        debian_file = "re2_20240702.orig.tar.gz",
        sha256 = "eb2df807c781601c14a260a507a5bb4509be1ee626024cb45acbd57cb9d4032b",
        strip_prefix = "re2-2024-07-02",
        url = "https://github.com/google/re2/releases/download/2024-07-02/re2-2024-07-02.tar.gz",
    )
    maybe(
        _archive,
        name = "cli11",
        build_text = _library("cli11", ["include/**"], "include", srcs = ["src/Precompile.cpp"], defines = ["CLI11_COMPILE"]),
        debian_file = "cli11_2.4.1+ds.orig.tar.xz",
        debian_sha256 = "0b8fbf2398875f15f30a675c7f412123a2aaa38df2863e991de72004fd5f1292",
        sha256 = "73b7ec52261ce8fe980a29df6b4ceb66243bb0b779451dbd3d014cfec9fdbb58",
        strip_prefix = "CLI11-2.4.1",
        url = "https://github.com/CLIUtils/CLI11/archive/refs/tags/v2.4.1.tar.gz",
    )
    maybe(
        _archive,
        name = "nlohmann_json",
        build_text = _library("json", ["include/**"], "include"),
        debian_file = "nlohmann-json3_3.11.3.orig.tar.gz",
        sha256 = "0d8ef5af7f9794e3263480193c491549b2ba6cc74bb018906202ada498a79406",
        strip_prefix = "json-3.11.3",
        url = "https://github.com/nlohmann/json/archive/refs/tags/v3.11.3.tar.gz",
    )
    maybe(
        _archive,
        name = "zlib",
        build_text = _library("zlib", ["*.h"], ".", srcs = ["*.c"], local_defines = ["HAVE_UNISTD_H"]),
        debian_file = "zlib_1.3.dfsg+really1.3.1.orig.tar.gz",
        debian_sha256 = "60dd315c07f616887caa029408308a018ace66e3d142726a97db164b3b8f69fb",
        sha256 = "9a93b2b7dfdac77ceba5a558a580e74667dd6fede4585b91eefb60f03b72df23",
        strip_prefix = "zlib-1.3.1",
        url = "https://github.com/madler/zlib/releases/download/v1.3.1/zlib-1.3.1.tar.gz",
    )
