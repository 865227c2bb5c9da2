"""Libraries that read plugins or data from a path of the build machine."""

from tests.support.linux import library

_READS = r"""
#include <stdio.h>
#include <stdlib.h>
int foo(void) {
    char path[4096]; int number = -1;
    snprintf(path, sizeof path, "%s/number", PLACE);
    FILE *file = fopen(path, "r");
    return file && fscanf(file, "%d", &number) == 1 ? number : -1;
}
"""
_LOADS = r"""
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
int state;
int foo(void) {
    char path[4096]; state = 40;
    snprintf(path, sizeof path, "%s/%s", PLACE, NAME);
    void *handle = dlopen(path, RTLD_NOW);
    return handle ? ((int (*)(void))dlsym(handle, "plug"))() : -1;
}
"""


def _place(default, name):
    """`name` is C for the variable's name."""
    return f'(getenv({name}) ?: "{default}")' if name else f'"{default}"'


def data_folder(path, number=42):
    path.mkdir(parents=True)
    (path / "number").write_text(str(number))
    return path


def reading(folder, name='"FOO_DATA"'):
    """C for foo(), which is the number in a folder's file; -1 without it."""
    return _READS.replace("PLACE", _place(folder, name))


def reader(project, folder, variable="FOO_DATA", **options):
    """libfoo, which is `reading` the folder."""
    source = reading(folder, variable and f'"{variable}"')
    return library(project.libs / "libfoo.so.1", source, **options)


def plugin_host(project, folder, name="auth.so"):
    """libfoo, which sets its `state` to 40 and gives what a plugin's plug() does; or -1."""
    source = _LOADS.replace("PLACE", _place(folder, '"FOO_PLUGINS"')).replace("NAME", f'"{name}"')
    return library(project.libs / "libfoo.so.1", source)


def naming(project, *strings, source=""):
    """libfoo, whose foo() is 42, and which holds these strings."""
    table = ", ".join(f'"{text}"' for text in strings)
    code = f"const char *strings[] = {{{table}}}; int foo(void) {{ return 42; }}\n{source}"
    return library(project.libs / "libfoo.so.1", code)


def wheel_using(project, foo, files=None, **options):
    core = project.user_of(foo, rpath=project.libs)
    return project.wheel({"demo/core.so": core, **(files or {})}, **options)
