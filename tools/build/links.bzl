"""Gives source files their installed layout in bazel-bin."""

def _links(ctx):
    links = []
    for source in ctx.files.srcs:
        name = source.short_path.partition(ctx.attr.source_folder + "/")[2]
        link = ctx.actions.declare_file(ctx.label.name + "/" + name)
        ctx.actions.symlink(output = link, target_file = source)
        links.append(link)
    return DefaultInfo(files = depset(links), runfiles = ctx.runfiles(links))

links = rule(
    implementation = _links,
    attrs = {"srcs": attr.label_list(allow_files = True), "source_folder": attr.string()},
    doc = "A folder with the target's name, which holds `srcs` as `source_folder` does.",
)
