"""What a compiler outside Bazel needs in order to build against a library."""

def _link_inputs_impl(ctx):
    info = ctx.attr.library[CcInfo]
    archives = [
        library.pic_static_library or library.static_library
        for linker_input in info.linking_context.linker_inputs.to_list()
        for library in linker_input.libraries
    ]
    context = info.compilation_context
    folders = context.system_includes.to_list() + context.includes.to_list() + context.quote_includes.to_list()
    compile = ctx.actions.declare_file(ctx.label.name + ".compile")
    link = ctx.actions.declare_file(ctx.label.name + ".link")
    ctx.actions.write(compile, "\n".join(["-isystem" + folder for folder in folders]))
    ctx.actions.write(link, "\n".join([archive.path for archive in archives]))
    return [DefaultInfo(files = depset([compile, link] + archives, transitive = [context.headers]))]

link_inputs = rule(
    _link_inputs_impl,
    doc = "Writes NAME.compile and NAME.link, with an argument on each line.",
    attrs = {"library": attr.label(providers = [CcInfo])},
)
