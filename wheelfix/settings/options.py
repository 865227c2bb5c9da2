"""The table of all options, which the command line, TOML files and the Python API share."""

from dataclasses import field, fields
from enum import StrEnum
from typing import Any, NamedTuple

from wheelfix.model.cpu_levels import LEVELS, levels_for
from wheelfix.names import PROJECT
from wheelfix.settings.systems import PLAT_PATTERN
from wheelfix.structures import structure


class Group(StrEnum):
    """A section of options in --help. A command takes whole sections, and some single options."""

    INPUT = "Finding libraries"
    POLICY = "Judging"
    OUTPUT = "Writing"
    TEST = "Testing"
    MACOS = "macOS"
    WINDOWS = "Windows"
    SITE = "Site rebuilds"
    REPORT = "Reporting"


class Form(NamedTuple):
    """A regular expression that an option's value must match, with a description for errors."""

    pattern: str
    description: str


class Spec(NamedTuple):
    """The definition of one option: its flags, help, default and valid values."""

    name: str
    flags: tuple[str, ...]
    group: Group
    help: str
    default: object
    metavar: str = ""  # empty for a switch, which takes no value
    is_path: bool = False  # in a TOML file, relative to that file
    may_be_path: bool = False  # as is_path, if the value has a "/" or ends in .toml
    may_be_empty: bool = False
    choices: tuple[str, ...] = ()
    form: Form | None = None
    variable: str = ""  # the environment variable that sets it
    # True if the option applies to the run and not to one package, so no policy can set it.
    whole_run: bool = False
    bounds: tuple[int, int] | None = None  # the range of an option that is a whole number
    replaces: bool = False  # a list that takes the place of a policy's, and does not add to it
    system: str = ""  # if set, the option applies only to this system's packages

    @property
    def repeats(self) -> bool:
        """Whether the option may be given several times, and so holds a tuple."""
        return self.default == ()

    @property
    def negations(self) -> tuple[str, ...]:
        """The flags that turn a switch off: --no-X for --X, and --X for --no-X."""
        long = (flag.removeprefix("--") for flag in self.flags if flag.startswith("--"))
        return tuple(f"--{n[3:]}" if n.startswith("no-") else f"--no-{n}" for n in long)


def _option(flags: str, group: Group, default: object, text: str, **details: Any) -> Any:
    """Return the dataclass field for one option, with the values of its Spec as metadata.

    `flags` is written as in "--jobs -j=N", where N is the metavar. `text` is the help.
    """
    flags, _, metavar = flags.partition("=")
    spec = {"flags": tuple(flags.split()), "group": group, "help": text, "metavar": metavar}
    if group in (Group.MACOS, Group.WINDOWS):
        spec["system"] = group.value
    return field(default=default, metadata=spec | details)


_IN, _POLICY, _OUT, _TEST, _MAC, _WINDOWS, _SITE, _REPORT = Group
_GPU = r"(sm_[1-9][0-9]{1,2}[af]?|gfx[0-9]{2,3}[0-9a-f](:(sramecc|xnack)[+-])*)"


# fmt: off
@structure()
class Options:
    """The value of every option, as it applies to one package."""

    lib_path: tuple[str, ...] = _option("--lib-path --add-path -l=DIR", _IN, (),
        "Look here for libraries, before anywhere else.", is_path=True,
        may_be_empty=True)
    ldpaths: str | None = _option("--ldpaths=DIR:DIR", _IN, None,
        "Look here instead of in LD_LIBRARY_PATH and the system's directories.",
        may_be_empty=True)
    sysroot: str | None = _option("--sysroot=DIR", _IN, None,
        "The target's system directories are under DIR.", is_path=True)
    exclude: tuple[str, ...] = _option("--exclude --no-dll -e=GLOB", _IN, (),
        "The user's machine provides this library, or these plugins or data: leave them alone. "
        "Matches a name or a real path.")
    include: tuple[str, ...] = _option("--include --add-dll=NAME", _IN, (),
        "Ship this library, because dlopen, ctypes or cffi opens it, or in place of the system's.")
    ship: tuple[str, ...] = _option("--ship=[VARIABLE=]PATH", _IN, (),
        "Ship this file or folder of plugins or data, and point its library at it.",
        form=Form(r"(?s)(?!\w*=$).+", "a path, or VARIABLE=PATH"))
    public_variable: tuple[str, ...] = _option("--public-variable=VARIABLE", _IN, (),
        "Set this variable of shipped files under its own name, for the process and its children.",
        form=Form(r"[A-Za-z_][A-Za-z0-9_]*", "the name of an environment variable"))
    only_from: tuple[str, ...] = _option("--only-from=DIR", _IN, (),
        "Copy nothing whose real path is outside these directories.", is_path=True)
    with_wheels: tuple[str, ...] = _option("--with=WHEEL_OR_ENVIRONMENT", _IN, (),
        "This wheel, or the projects of this environment, are installed alongside: reach their "
        "libraries, never copy them.", is_path=True)
    together: bool = _option("--together", _IN, False,
        "Judge the wheels as one installation.", whole_run=True)
    add_rpath: tuple[str, ...] = _option("--add-rpath=DIR", _IN, (),
        "Libraries in DIR stay there, and binaries that need one get DIR as a search path.",
        form=Form(r"(/|\$ORIGIN\b|\$\{ORIGIN\}|@loader_path\b)[^:]*",
                  "one directory that starts with /, $ORIGIN or @loader_path"))
    add_needed: tuple[str, ...] = _option("--add-needed=NAME", _IN, (),
        "Link NAME into each binary that uses it without saying so.")
    prefix: str | None = _option("--prefix=DIR", _IN, None,
        "conda: the environment that holds the dependencies.", is_path=True)
    package: tuple[str, ...] = _option("--package=NAME", _IN, (),
        "In an environment: look only at this installed package.", replaces=True)

    policy: str | None = _option("--policy=NAME_OR_FILE", _POLICY, None,
        "Use this policy instead of the one chosen from the input.",
        may_be_path=True, whole_run=True)
    plat: str | None = _option("--plat=TAG", _POLICY, None,
        "The platform tag that the wheel must earn. Default: the best that it can.",
        variable="AUDITWHEEL_PLAT",
        form=Form(f"auto|{PLAT_PATTERN}",
                  "a tag such as manylinux_2_28_x86_64, musllinux_1_2_aarch64 or linux_x86_64"))
    only_plat: bool = _option("--only-plat", _POLICY, False,
        "Do not add an older tag that the wheel also earns.", system="Linux")
    update_tags: bool = _option("--update-tags", _POLICY, True,
        "Give the wheel the tags that it earns.")
    ignore: tuple[str, ...] = _option("--ignore=RULE[:GLOB]", _POLICY, (),
        "Switch a rule off, for all files or some.")
    strict: bool = _option("--strict", _POLICY, False,
        "Treat warnings as errors.")
    cpu_baseline: str | None = _option("--cpu-baseline=LEVEL", _POLICY, None,
        "The oldest CPU that the package is for. Code for a newer one is an error.",
        choices=tuple(levels_for(LEVELS)))
    gpu_archs: tuple[str, ...] = _option("--gpu-archs=LIST", _POLICY, (),
        "GPUs that the package's kernels must serve, such as sm_80,sm_90 or gfx942.",
        form=Form(rf"{_GPU}(, ?{_GPU})*", "GPUs such as sm_80,sm_90 or gfx942, joined by commas"),
        replaces=True)
    disable_isa_ext_check: bool = _option("--disable-isa-ext-check", _POLICY, False,
        "Allow binaries that need any CPU level, unless --cpu-baseline is given.")
    allow_pure_python_wheel: bool = _option("--allow-pure-python-wheel", _POLICY, False,
        "Allow a platform wheel that holds no binary.")
    ignore_missing_dependencies: bool = _option("--ignore-missing-dependencies", _POLICY, False,
        "Make a missing library a warning.")
    sanitize_rpaths: bool = _option("--sanitize-rpaths", _POLICY, True,
        "Report and remove absolute and relative search paths.")

    wheel_dir: str = _option("--wheel-dir --out-dir -w=DIR", _OUT, "wheelhouse",
        "Where results go. Default: wheelhouse.", is_path=True)
    in_place: bool = _option("--in-place", _OUT, False,
        "Replace the input atomically. Needed for a directory or one binary.")
    override_frozen: bool = _option("--override-frozen", _OUT, False,
        "With --in-place: change a conda environment that is marked as frozen.")
    break_system_packages: bool = _option("--break-system-packages", _OUT, False,
        "With --in-place: change a Python that is marked as externally managed.")
    dry_run: bool = _option("--dry-run", _OUT, False,
        "Print the plan, keep nothing, and exit as the real run would.")
    lib_sdir: str | None = _option("--lib-sdir -L=NAME", _OUT, None,
        "The folder for copied libraries. Default: .libs after the project's name; on macOS, "
        ".dylibs in its package.", may_be_empty=True,
        form=Form(r"(?!.*\.\.)(?!/$)(?![^/]*\.(data|dist-info)(/|$))[^:$\\]+",
                  "a folder name that means nothing to an installer"))
    clear_execstack: bool = _option("--clear-execstack", _OUT, False,
        "Clear executable stacks.", system="Linux")
    link_duplicates: bool = _option("--link-duplicates", _OUT, False,
        "Turn identical copies of a library into symlinks. Not in wheels.")
    strip: bool = _option("--strip", _OUT, False,
        "Strip symbols from ELF files before they are edited.", system="Linux")
    strip_level: str | None = _option("--strip-level=LEVEL", _OUT, None,
        "debug, or all symbols. Implies --strip. Default: all.", choices=("debug", "all"),
        system="Linux")
    debug_dir: str | None = _option("--debug-dir=DIR", _OUT, None,
        "Keep what is stripped in DIR, by build ID. Implies --strip.", is_path=True,
        system="Linux")
    licences: bool = _option("--licences --licenses", _OUT, True,
        "Put the licence texts of copies in .dist-info/licenses.")
    interpreter: str | None = _option("--interpreter=PATH", _OUT, None,
        "The dynamic loader for the package's executables.",
        form=Form(r"/.+", "an absolute path"), system="Linux")
    zip_compression_level: int | None = _option("--zip-compression-level -z=N", _OUT, None,
        "Compression level for what changes: 0 to 9 in a wheel, up to 22 in a .conda.",
        bounds=(-1, 22), variable="AUDITWHEEL_ZIP_COMPRESSION_LEVEL")
    patchelf: str | None = _option("--patchelf=PATH", _OUT, None,
        "Edit every ELF file with this patchelf, if it passes the sanity check.", may_be_path=True,
        system="Linux")
    patcher: str = _option("--patcher=NAME", _OUT, "builtin",
        "What edits ELF files: builtin, which leaves programs to patchelf; patchelf; "
        "lief-patchelf; or none to refuse every edit. Default: builtin.",
        choices=("builtin", "patchelf", "lief-patchelf", "none"), variable="AUDITWHEEL_PATCHER",
        system="Linux")
    tool_timeout: int = _option("--tool-timeout=SECONDS", _OUT, 30,
        "Give up on patchelf or strip after this long, plus a second for each megabyte. "
        "Default: 30.", bounds=(1, 1_000_000), system="Linux")

    test: bool = _option("--test", _TEST, False,
        "Also load each entry point with the real loader, in a bare root.")
    test_command: str | None = _option("--test-command=COMMAND", _TEST, None,
        "And run this there, in a shell, with the package installed. Implies --test.")
    test_cpu: str | None = _option("--test-cpu=MODEL", _TEST, None,
        "Run the test on this CPU model of qemu's, such as Nehalem. Implies --test.",
        form=Form(r"\w[\w.,=+-]*", "a CPU model of qemu's, such as Nehalem"))
    test_python: str | None = _option("--test-python=PATH", _TEST, None,
        "The interpreter to test with. Default: one that fits the tag.", may_be_path=True)
    test_root: str | None = _option("--test-root=DIR", _TEST, None,
        "Test in this system's root, in place of this machine's base libraries.", is_path=True)
    test_requires: tuple[str, ...] = _option("--test-requires=SPEC", _TEST, (),
        "Also install this for the test, with pip.")

    require_archs: str | None = _option("--require-archs=ARCH,ARCH", _MAC, None,
        "Slices that every binary must have. Also: universal2, intel.", may_be_empty=True)
    require_target_macos_version: str | None = _option(
        "--require-target-macos-version=VERSION", _MAC, None,
        "Fail if a binary needs a newer macOS. Default: MACOSX_DEPLOYMENT_TARGET.",
        variable="MACOSX_DEPLOYMENT_TARGET",
        form=Form(r"\d+(\.\d+){0,2}", "a version such as 11.0"))
    executable_path: str | None = _option("--executable-path=DIR", _MAC, None,
        "What @executable_path means when looking for libraries to copy. Default: the directory "
        "of the Python that runs wheelfix.", is_path=True)
    dylibs_only: bool = _option("--dylibs-only -d", _MAC, False,
        "Look only at files that end in .so or .dylib, and at what they load.", system="")
    check_archs: bool = _option("--check-archs -k", _MAC, False,
        "Accepted for delocate's sake: slices are always checked.")

    no_mangle: tuple[str, ...] = _option("--no-mangle=GLOB", _WINDOWS, (),
        "Copy these DLLs under their own names, with no hash.")
    no_mangle_all: bool = _option("--no-mangle-all", _WINDOWS, False,
        "Copy every DLL under its own name.")
    ignore_existing: bool = _option("--ignore-existing --ignore-in-wheel", _WINDOWS, False,
        "Leave the wheel's own DLLs unedited: the copies that they import keep their names.")
    with_mangle: bool = _option("--with-mangle", _WINDOWS, False,
        "With --ignore-existing: hash those names all the same.")
    namespace_pkg: tuple[str, ...] = _option("--namespace-pkg=PACKAGE", _WINDOWS, (),
        "Put no import hook in this package's __init__.py, or in those above it.",
        may_be_empty=True)
    custom_patch: bool = _option("--custom-patch", _WINDOWS, False,
        "Put the import hook at each `# wheelfix: patch` or `# delvewheel: patch` comment.")
    include_symbols: bool = _option("--include-symbols", _WINDOWS, False,
        "Also copy the .pdb file beside each DLL that is copied.")
    include_imports: bool = _option("--include-imports", _WINDOWS, False,
        "Also copy the .lib file beside each DLL that is copied.")
    analyze_existing: bool = _option("--analyze-existing", _WINDOWS, False,
        "With --ignore-existing: still fail where a DLL that nothing needs lacks one.")
    analyze_existing_exes: bool = _option("--analyze-existing-exes", _WINDOWS, False,
        "Accepted for delvewheel's sake: programs are always examined.")
    extract_dir: str | None = _option("--extract-dir=DIR", _WINDOWS, None,
        "Accepted for delvewheel's sake: a wheel is never unpacked.")

    local_version: str | None = _option("--local-version=LABEL", _SITE, None,
        "Append +LABEL to the version, so that pip prefers the result. Default for "
        "unmanylinuxize: local.",
        may_be_empty=True,
        form=Form(r"[A-Za-z0-9]+([-_.][A-Za-z0-9]+)*", "letters and digits, joined by dots"))
    label_pure_wheels: bool = _option("--label-pure-wheels", _SITE, False,
        "Give pure wheels the local version too. --local-version implies it, except in a file.")
    use_system: tuple[str, ...] = _option("--use-system=GLOB", _SITE, (),
        "Drop the bundled libraries whose original names match, and use the site's.")
    drop_requirement: tuple[str, ...] = _option("--drop-requirement=GLOB", _SITE, (),
        "Remove matching projects from Requires-Dist.")
    add_requirement: tuple[str, ...] = _option("--add-requirement=SPEC", _SITE, (),
        "Add to Requires-Dist, replacing a requirement of the same name.")
    update_requirement: tuple[str, ...] = _option("--update-requirement=SPEC", _SITE, (),
        "Where Requires-Dist has this project, ask for these versions. Markers and extras stay.")
    rename_requirement: tuple[str, ...] = _option("--rename-requirement=OLD=NEW", _SITE, (),
        "Where Requires-Dist has OLD, require NEW. Versions, markers and extras stay.",
        form=Form(f"{PROJECT}={PROJECT}", "two names of projects, as OLD=NEW"))
    pin_linked: bool = _option("--pin-linked", _SITE, False,
        "Narrow the requirement on each project whose libraries are linked to the releases that "
        "fit.")
    requirement: tuple[str, ...] = _option("--requirement -r=FILE", _SITE, (),
        "Fetch what this requirements file lists.", is_path=True)
    deps: bool = _option("--deps", _SITE, False,
        "Fetch the dependencies with pip. unmanylinuxize converts them too, and check judges the "
        "wheel with the oldest and the newest release of each.")
    python: tuple[str, ...] = _option("--python=X.Y", _SITE, (),
        "The Python version to fetch requirements for.", replaces=True,
        form=Form(r"\d\.?\d+(\.\d+)?", 'a version such as "3.11"'))
    find_links: tuple[str, ...] = _option("--find-links=DIR", _SITE, (),
        "Where pip also looks for requirements.", is_path=True)

    json: bool = _option("--json", _REPORT, False,
        "Print the report as JSON.", whole_run=True)
    report: tuple[str, ...] = _option("--report=FILE", _REPORT, (),
        "Also write a report, as .json, .html or .md by suffix.", is_path=True,
        whole_run=True,
        form=Form(r"(?i).+\.(json|html|md)", "a file that ends in .json, .html or .md"))
    quiet: bool = _option("--quiet -q", _REPORT, False,
        "Print only the packages that fail.", whole_run=True)
    verbose: bool = _option("--verbose -v", _REPORT, False,
        "Print every finding and every edit.", whole_run=True)
    jobs: int | None = _option("--jobs -j=N", _REPORT, None,
        "Threads to use. Default: the CPUs that this process may use.", bounds=(1, 4096))

    @property
    def gpus(self) -> list[str]:
        """The GPUs that --gpu-archs names, each once."""
        names = (name.strip() for text in self.gpu_archs for name in text.split(","))
        return list(dict.fromkeys(names))

    @property
    def strips(self) -> str:
        """The strip level that the options ask for: "debug", "all", or "" for no stripping."""
        is_asked = self.strip or self.strip_level or self.debug_dir
        return (self.strip_level or "all") if is_asked else ""

    @property
    def tests(self) -> bool:
        """Whether a load test is asked for, by --test or an option that implies it."""
        return self.test or self.test_command is not None or self.test_cpu is not None
# fmt: on


SPECS = {f.name: Spec(name=f.name, default=f.default, **f.metadata) for f in fields(Options)}
