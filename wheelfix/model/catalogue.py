"""Every rule's name, with the symptom that a user sees, its cause and its fix."""

from typing import NamedTuple

from wheelfix.errors import UsageError
from wheelfix.names import suggest


class Rule(NamedTuple):
    summary: str
    symptom: str
    cause: str
    fix: str


RULES = {
    "external-library": Rule(
        "A needed library that is on this machine but will not be on the user's",
        "ImportError: libfoo.so.1: cannot open shared object file; on macOS, Library not loaded.",
        "The build found the library through its environment or a build directory.",
        "repair copies it into a wheel, or under the local policy writes its directory into the "
        "binary. --exclude, --with and --add-rpath leave it outside on purpose. A link to "
        "libpython is removed.",
    ),
    "missing-library": Rule(
        "A needed library that is nowhere to be found",
        "cannot open shared object file; on macOS, Library not loaded.",
        "The library is neither in the package nor in any directory that wheelfix searched.",
        "Name its directory with --lib-path to copy it in, or with --add-rpath to leave it there. "
        "Use --with if another wheel holds it, or --exclude if the user's machine does.",
    ),
    "unreachable-library": Rule(
        "A library that is in the package, but on no search path of a binary that needs it",
        "cannot open shared object file, perhaps only for some orders of imports.",
        "The binary has no search path to it. It is a warning where the search path of whatever "
        "loads the binary makes up for that.",
        "repair adds a relative search path, and makes no second copy.",
    ),
    "dlopen-library": Rule(
        "A library that is loaded by name at run time and is not shipped or not reachable",
        "The import works, and a later call fails or aborts: Unable to load any of libcudnn_adv.",
        "No header lists a library that is opened with dlopen, so other tools leave it behind.",
        "repair ships the siblings of each library that it ships, under their own names. "
        "--include adds others. On musl, use --add-needed.",
    ),
    "unsafe-search-path": Rule(
        "An empty or relative search path, or a build directory",
        "Libraries load from the working directory, or from a path that anyone might create.",
        "A stray colon, or a search path that only the build needed.",
        "repair removes the entry. --add-rpath keeps one.",
    ),
    "undefined-symbol": Rule(
        "A strong symbol that nothing loaded defines",
        "ImportError: undefined symbol: foo.",
        "A library or an object file was left off the link line, or a library is too old.",
        "Link again with the library that defines it, or pass --add-needed.",
    ),
    "symbol-version": Rule(
        "A symbol version newer than the target provides, or one the policy forbids",
        "version `GLIBC_2.34' not found.",
        "The binary was built on a newer system than the one that it claims to run on.",
        "Build on an older system. Without --plat, repair gives the wheel the tag that is true.",
    ),
    "page-alignment": Rule(
        "A segment that a kernel with the target's largest page size refuses or corrupts",
        "ELF load command alignment not page-aligned; or it loads, and its variables are corrupt.",
        "An old patchelf added a segment for 4K pages, or the file was linked for them.",
        "repair moves what patchelf added. Otherwise link with -Wl,-z,max-page-size=65536.",
    ),
    "soname-clash": Rule(
        "Two different libraries that would be loaded under one name",
        "Wrong results, crashes or undefined symbols that depend on the order of imports.",
        "The loader reuses the first library that it loaded under a name.",
        "In a wheel, repair gives each a name of its own.",
    ),
    "duplicate-library": Rule(
        "Identical copies of one library, where symlinks were meant",
        "A larger package, and perhaps two copies of the library's state in one process.",
        "Something that followed symlinks copied the files.",
        "Outside wheels, pass --link-duplicates. In a wheel, ship only the name that is needed.",
    ),
    "driver-library": Rule(
        "A GPU driver library or its stub in the package, or a stub directory on a search path",
        "CUDA driver is a stub library; or a driver and library version mismatch.",
        "The driver's libraries must come from the user's machine, and this copy hides them.",
        "repair removes stub directories from search paths, and never copies a driver library. "
        "Take one that is already in the package out of the build.",
    ),
    "executable-stack": Rule(
        "A library that glibc 2.41 and later refuse to dlopen",
        "cannot enable executable stack as shared object requires: Invalid argument.",
        "Usually an assembly file without a .note.GNU-stack section.",
        "Link with -Wl,-z,noexecstack, or pass --clear-execstack if no code runs on the stack.",
    ),
    "static-tls": Rule(
        "More static thread-local storage than an extension module can be given",
        "cannot allocate memory in static TLS block; on musl, initial-exec TLS resolves to "
        "dynamic definition.",
        "A library, often an allocator such as jemalloc, was built for the initial-exec TLS model.",
        "Build it with -ftls-model=global-dynamic. Ignore the rule if your users preload it.",
    ),
    "wrong-architecture": Rule(
        "A binary, a slice or an instruction set level that does not fit the tag",
        "cannot open shared object file; incompatible architecture; CPU ISA level is lower.",
        "A file for another CPU or libc got into the build, or -march was too new.",
        "Build it for the target. --disable-isa-ext-check allows a newer x86-64 level.",
    ),
    "platform-tag": Rule(
        "An untrue tag, a linux_* tag, or a platform wheel with no binary",
        "PyPI refuses the upload, or pip installs the wheel where it cannot load.",
        "Build tools write linux_*, or a tag that nothing checked.",
        "repair writes the tag that the binaries earn.",
    ),
    "duplicate-rpath": Rule(
        "An LC_RPATH given twice",
        "On macOS 15.4 and later: duplicate LC_RPATH.",
        "The compiler and the build system each added it.",
        "repair keeps the first.",
    ),
    "code-signature": Rule(
        "A missing or stale signature on arm64",
        "Killed: 9, on import.",
        "A tool edited the file after it was signed.",
        "repair signs it ad hoc. Sign again afterwards if it needs a Developer ID.",
    ),
    "deployment-target": Rule(
        "A binary built for a newer macOS than the tag or __osx says",
        "Symbol not found, on older versions of macOS.",
        "A library, often one from Homebrew, was built for the build machine's macOS.",
        "Build it with MACOSX_DEPLOYMENT_TARGET. Without a required target, repair raises the tag.",
    ),
    "undeclared-dependency": Rule(
        "A library from a package that is not in depends or Requires-Dist",
        "It loads where the other package happens to be installed, and nowhere else.",
        "The package that owns the library is needed at run time, and is not declared.",
        "Add it to the recipe's run requirements, or to the project's dependencies.",
    ),
    "stale-metadata": Rule(
        "RECORD or paths.json does not match the files",
        "Strict installers refuse the package, and conda skips prefix replacement.",
        "Files were edited after the package was built.",
        "repair writes the list again.",
    ),
    "bundled-library": Rule(
        "A bundled library that the site's own could replace",
        "The site's tuned or patched build of a library goes unused.",
        "Portable wheels carry their own copies, under hashed names.",
        "unmanylinuxize --use-system swaps it, once the site's is proved to fit.",
    ),
}


def require_rule(name: str, where: str = "") -> None:
    if name not in RULES:
        raise UsageError(
            f"{where}there is no rule named {name}", suggest(name, RULES) or "Run `wheelfix rules`."
        )
