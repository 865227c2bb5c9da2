"""A wheel gets a required project's DLLs from that project, wherever it is installed."""

import pytest

from tests.support import pe, wheels, wine
from tests.support.cli import check, refused, repair, report

RULE = "unreachable-library"
CUDART, RUNTIME = "nvidia/cuda_runtime/bin/cudart64_12.dll", "nvidia-cuda-runtime-cu12"
CALLS_H = "int h(void); int f(void) { return h(); }"
# What torch's own __init__.py does on Windows.
LOADS_ITS_DLLS = """
import ctypes, glob, os
for path in glob.glob(os.path.join(os.path.dirname(__file__), "lib", "*.dll")):
    ctypes.CDLL(path)
"""


def site_of(build):
    return build.home / "env/Lib/site-packages"


def provided(build, project, path, *dll, version="1.2.0", init=None):
    """Install a project with one DLL in the folder `env`, and return the DLL's import library."""
    folder, _, name = path.rpartition("/")
    file = site_of(build) / path
    library = build.dll(name, *dll, into=file.parent)
    files = {path: file} | ({} if init is None else {f"{folder.split('/')[0]}/__init__.py": init})
    project, options = project.replace("-", "_"), {"platform": "win_amd64", "python": "py3-none"}
    wheel = wheels.pack(build.home / "projects", files, name=project, version=version, **options)
    wheels.unpack(wheel, site_of(build))
    return library


def require_works(build, wheel, code=pe.IMPORTS, together=False):
    """With its providers in another entry of sys.path or, if `together`, in the same one."""
    site = wheels.unpack(wheel, site_of(build) if together else build.home / "apart")
    assert wine.prints(code, site, site_of(build)) == "42"


def dlls(wheel):
    return [name for name in wheels.names(wheel) if name.endswith(".dll")]


def hooked(wheel):
    sources = (name for name in wheels.names(wheel) if name.endswith(".py"))
    return [name for name in sources if b"wheelfix: begin" in wheels.read(wheel, name)]


def test_a_dll_in_the_table_is_reached_though_a_toolkit_has_one_to_copy(build):
    build.module(provided(build, RUNTIME, CUDART))
    build.dll("cudart64_12.dll", 7)
    wheel = build.wheel(requires=[RUNTIME])
    unrepaired = wine.python(pe.IMPORTS, wheels.unpack(wheel, site_of(build)))
    assert "DLL load failed" in unrepaired.stderr
    assert CUDART in check(wheel).says(RULE, "warning")

    result = build.repair(wheel).output
    assert not dlls(result) and not check(result).found(severity="warning")
    require_works(build, result)
    require_works(build, result, together=True)


@pytest.mark.parametrize("how", ["--lib-path", "PATH", "VIRTUAL_ENV"])
def test_any_other_project_is_known_by_its_record(build, how):
    blas = provided(build, "blas", "blas/bin/blas.dll", 42, "h")
    build.module(provided(build, "magma", "magma/bin/magma.dll", 0, "g", "h", blas))
    value = build.home / "env" if how == "VIRTUAL_ENV" else site_of(build) / "magma/bin"
    words, env = ([], {how: value}) if how.isupper() else ([how, value], {})
    result = repair(build.wheel(requires=["magma", "blas"]), *words, env=env).output
    assert not dlls(result)
    require_works(build, result)


def test_a_policy_names_the_folder(build):
    build.module(provided(build, "magma", "magma/bin/magma.dll"))
    policy = build.home / "mine.toml"
    entry = 'match = ["magma.dll"]\nprojects = ["magma"]\nfolder = "magma/bin"'
    policy.write_text(f"[libraries.magma]\n{entry}\n")
    require_works(build, repair(build.wheel(requires=["magma"]), "--policy", policy).output)


@pytest.mark.parametrize("at_hand", [False, True])
def test_a_dll_outside_site_packages_is_found_in_its_environment(build, at_hand):
    build.module(build.dll("mkl_rt.2.dll", into=build.home / "env/Library/bin"))
    files = {"mkl-2025.3.0.data/data/Library/bin/mkl_rt.2.dll": next(build.home.rglob("mkl_rt*"))}
    mkl = wheels.pack(build.home, files, name="mkl", version="2025.3.0", platform="win_amd64")
    build.dll("mkl_rt.2.dll", 7, into=build.home / "Library/bin")  # above the environment
    wheel = build.wheel(requires=["mkl==2025.3.0"])
    require_works(build, repair(wheel, *["--with", mkl] * at_hand).output)


def test_the_dlls_that_the_providers_need_are_found_too(build):
    blas = provided(build, "nvidia-cublas-cu12", "nvidia/cublas/bin/cublas64_12.dll", 42, "i")
    path = "nvidia/cusolver/bin/cusolver64_11.dll"
    solver = provided(build, "nvidia-cusolver-cu12", path, 0, "g", "i", blas)
    runtime = build.dll("msvcp140-0123abcd.dll", 0, "j", into=site_of(build) / "pyarrow.libs")
    arrow = provided(build, "pyarrow", "pyarrow/arrow.dll", 0, "h", "j", runtime)
    build.module(solver, arrow, source="int g(void), h(void); int f(void) { return g() + h(); }")
    wheel = build.wheel(requires=["nvidia-cusolver-cu12", "pyarrow"])
    require_works(build, repair(wheel).output)


@pytest.mark.parametrize("how", ["delay-load", "DependentLoadFlags"])
def test_a_search_that_skips_added_folders_gets_there(build, how):
    library = provided(build, RUNTIME, CUDART)
    if how == "delay-load":
        flags = library, build.kernel32, "/delayload:cudart64_12.dll"
        build.module(*flags, source=pe.CALLS_G + pe.DELAY_HELPER)
    else:
        build.module(library, source=pe.CALLS_G + pe.load_config(0x800))
    wheel = build.wheel(requires=[RUNTIME])
    result = repair(wheel).output
    assert not dlls(result) and not check(result).found(severity="warning")
    require_works(build, result)
    if how == "delay-load":  # the import still works for a user who lacks the project
        assert wine.prints("import demo.core; print(1)", build.home / "apart") == "1"


def test_a_copy_gets_the_providers_dll(build):
    middle = build.dll("middle.dll", 0, "h", "g", provided(build, RUNTIME, CUDART))
    build.module(middle, source=CALLS_H)
    result = build.repair(build.wheel(requires=[RUNTIME])).output
    assert [name[:17] for name in dlls(result)] == ["demo.libs/middle-"]
    require_works(build, result)


def test_a_wheel_that_imports_torch_first_is_left_alone(build):
    build.module(provided(build, "torch", "torch/lib/c10.dll", init=LOADS_ITS_DLLS))
    build.write("demo/__init__.py", "import torch")
    wheel = build.wheel(requires=["torch"])
    outcome = report("repair", wheel, "-l", site_of(build) / "torch/lib", expect=0)
    assert "relies on an earlier import of torch" in outcome.says(RULE, "note")
    assert not hooked(outcome.output) and not dlls(outcome.output)
    require_works(build, outcome.output)


def test_the_hook_goes_where_the_options_say(build):
    library = provided(build, RUNTIME, CUDART)
    build.module(library, path="space/demo/core.pyd")
    build.write("space/__init__.py", "")
    wheel = build.wheel(requires=[RUNTIME])
    assert hooked(repair(wheel, "--namespace-pkg", "space").output) == ["space/demo/__init__.py"]

    build.start_again()
    build.module(library)
    build.write("demo/setup.py", "first = 1\n# delvewheel: patch\n")
    result = repair(build.wheel(requires=[RUNTIME], version="2"), "--custom-patch").output
    assert hooked(result) == ["demo/setup.py"]
    assert wheels.read(result, "setup.py").startswith(b"first = 1\n")


def test_a_private_top_level_module_is_served_by_the_module_that_imports_it(build):
    build.module(provided(build, RUNTIME, CUDART), path="_demo.pyd", init=None)
    build.write("demo.py", "from _demo import f")
    result = repair(build.wheel(requires=[RUNTIME])).output
    assert not check(result).found(severity="warning")
    require_works(build, result, "import demo; print(demo.f())")


def test_a_top_level_extension_of_torch_passes_with_a_warning(build):
    library = provided(build, "torch", "torch/lib/c10.dll", init=LOADS_ITS_DLLS)
    build.module(library, path="core.pyd", init=None)
    wheel = build.wheel(requires=["torch"])
    for words in [], ["-l", site_of(build) / "torch/lib"]:
        outcome = report("repair", wheel, *words, "-w", str(len(words)), expect=0)
        assert "Users must import torch first" in outcome.says(RULE, "warning")
    assert not dlls(outcome.output)
    require_works(build, outcome.output, "import torch, core; print(core.f())")


def test_where_no_hook_can_run_a_stable_dll_is_copied_or_the_report_says_so(build):
    library = build.dll("cudart64_12.dll")
    build.module(library, path="core.pyd", init=None)
    build.program("demo/tool.exe", library)
    build.write("demo/__init__.py", "")
    wheel = build.wheel(requires=[RUNTIME])
    outcome = report("repair", wheel, "-w", "bare", expect=0)
    assert outcome.status == "ok"
    said = outcome.says(RULE, "warning")
    assert "Move core.pyd into a package" in said and "tool.exe starts only with" in said

    site = wheels.unpack(build.repair(wheel).output, build.home / "site")
    assert wine.prints("import core; print(core.f())", site) == "42"
    assert wine.run(site / "demo/tool.exe").returncode == 42


def test_a_program_that_cannot_start_is_refused_with_remedies_that_work(build):
    build.program("demo/tool.exe", provided(build, "magma", "magma/bin/magma.dll"))
    wheel, words = build.wheel(requires=["magma"]), ["-l", site_of(build) / "magma/bin"]
    assert "--include magma.dll gives it a copy" in refused(wheel, *words).says(RULE, "error")
    report("repair", wheel, *words, "--exclude", "magma.dll", expect=0)
    site = wheels.unpack(repair(wheel, *words, "--include", "magma.dll").output, "site")
    assert wine.run(site.absolute() / "demo/tool.exe").returncode == 42


@pytest.mark.parametrize("name, path", [("torch", "torch/lib/c10.dll"), ("magma", "magma/m.dll")])
def test_an_owner_that_is_not_required_is_refused_until_it_is(build, name, path):
    build.module(provided(build, name, path, version="2.13.0"))
    wheel, words = build.wheel(), ["-l", (site_of(build) / path).parent]
    assert f"--add-requirement {name}" in refused(wheel, *words).says(None, "error")
    result = repair(wheel, *words, "--add-requirement", name).output
    assert not dlls(result) and f"Requires-Dist: {name}".encode() in wheels.read(result, "METADATA")


@pytest.mark.parametrize(
    "symbol, is_loose",
    [("?size@Tensor@at@@QEBA_JXZ", True), ("aoti_torch_size", False)],
)
def test_msvcs_names_show_a_cxx_interface(build, symbol, is_loose):
    named = f'int g(void) __asm__("{symbol}");'
    library = build.link(
        site_of(build) / "torch/lib/c10.dll", f"API {named} int g(void) {{ return 42; }}"
    )
    build.module(library, source=f"{named} int f(void) {{ return g(); }}", init=b"import torch")
    files = {"torch/lib/c10.dll": site_of(build) / "torch/lib/c10.dll"}
    torch = wheels.pack(build.home, files, name="torch", version="2.13.1", platform="win_amd64")
    wheel = build.wheel(requires=["torch>=2"])
    assert (symbol in check(wheel).says("loose-requirement", "warning")) == is_loose

    pinned = report("repair", wheel, "--with", torch, "--pin-linked", expect=0).output
    required = "torch==2.13.*" if is_loose else "torch>=2"
    assert f"Requires-Dist: {required}\n".encode() in wheels.read(pinned, "METADATA")


@pytest.mark.parametrize(("init", "severity"), [(b"import torch", "warning"), (b"", "error")])
def test_users_of_torch_have_the_cxx_runtime_that_it_needs(build, init, severity):
    core = build.module(build.dll("msvcp140.dll"), init=init)
    outcome = check(build.wheel(requires=["torch"]), expect=int(severity == "error"))
    assert "msvcp140.dll" in outcome.says("missing-library", severity)
    # torch's own wheel has no other project to answer for it.
    files = {"torch/__init__.py": init, "torch/core.pyd": core}
    own = wheels.pack(build.tree.parent, files, name="torch", platform="win_amd64")
    assert check(own, expect=1).says("missing-library", "error")


def test_a_wheel_that_adds_the_folder_itself_draws_no_warning(build):
    build.module(provided(build, RUNTIME, CUDART), init=b"import os; os.add_dll_directory(find())")
    outcome = check(build.wheel(requires=[RUNTIME]), "--strict")
    assert "own code" in outcome.says("unreachable-library", "note")
