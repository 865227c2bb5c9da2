"""Made-up packages with tangled graphs: cycles, namesakes, inherited paths and absent symbols."""

import posixpath
import random

from tests.support.made_up import SYSTEM, File, conda_package, dll, elf, macho, symlink, wheel

_FOLDERS = ("demo", "demo/a", "demo/b", "lib")


def random_package(machine, seed):
    """The package, and the options to judge it with."""
    rng = random.Random(seed)
    system = rng.choice(["linux", "linux", "linux", "macos", "windows"])
    disorder = rng.choice([0, 0.05, 0.3])  # how often a binary departs from the package's habits
    suffix = {"linux": ".so", "macos": ".dylib", "windows": ".dll"}[system]
    names = [f"lib{number}{suffix}" for number in range(rng.randint(3, 9))]
    outside = machine.path("outside")

    def habits():
        return {
            "folder": rng.choice([*_FOLDERS, "outside"]),
            "paths": rng.sample([*_FOLDERS, "outside", "own", "own"], rng.randint(0, 2)),
            "tag": rng.choice(["rpath", "rpath", "runpath"]),
        }

    def binary(name, may_need, usual):
        own = {k: habits()[k] if rng.random() < disorder else v for k, v in usual.items()}
        folder = own["folder"] if name.startswith("lib") else rng.choice(_FOLDERS[:2])
        paths = [_entry(folder, target, outside) for target in own["paths"]]
        may_need = [*names, f"libgone{suffix}"] if rng.random() < disorder else may_need
        needs = rng.sample(may_need, min(len(may_need), rng.randint(1, 3)))
        uses, defines = ([f"s{rng.randrange(6)}"] * rng.randint(0, 1) for _ in range(2))
        path = name if folder == "outside" else f"{folder}/{name}"
        if system == "windows":
            return folder, dll(_on_windows(path), needs, needs[: rng.random() < disorder / 2])
        if system == "macos":
            paths = [entry.replace("$ORIGIN", "@loader_path") for entry in paths]
            return folder, macho(path, [f"@rpath/{need}" for need in needs], rpath=paths)
        needs += rng.sample(["libc.so.6", "libz.so.1", "libm.so.6"], rng.randint(0, 2))
        uses += ["getrandom"] * (rng.random() < 0.1)
        opens = [rng.choice(names)] * (rng.random() < disorder / 2)
        details = {own["tag"]: paths, "uses": uses, "defines": defines, "opens": opens}
        return folder, elf(path, needs, **details)

    of_libraries, of_entries = habits(), habits()
    if rng.random() < 0.7:
        of_entries["paths"] = [of_libraries["folder"]]
    placed = [binary(name, names[:place], of_libraries) for place, name in enumerate(names)]
    if disorder:
        placed.append(binary(rng.choice([*names, "libz.so.1"]), names[:1], habits()))
    entries = ("m1.so", "m2.so", "m3.so", "tool1", "tool2")
    placed += [binary(name, names, of_entries) for name in entries]
    files = {file.name: file for folder, file in placed if folder != "outside"}
    if disorder and system == "linux" and f"demo/a/{names[1]}" in files:
        files.setdefault(f"lib/{names[1]}", symlink(f"lib/{names[1]}", f"../demo/a/{names[1]}"))
    machine.install("outside", *{f.name: f for where, f in placed if where == "outside"}.values())
    machine.install(SYSTEM, elf("libc.so.6"), elf("libm.so.6"), elf("libz.so.1", ["libc.so.6"]))
    options = rng.choice(
        [{}, {"lib_path": [outside]}, {"exclude": [names[0]]}, {"add_rpath": [outside]}]
    )
    if system == "windows":
        return wheel(*files.values(), File("demo/__init__.py"), tag="win_amd64"), options
    kind = rng.choice([wheel, wheel, conda_package, machine.directory])
    if kind is wheel and system == "linux" and rng.random() < 0.3:
        options["policy"] = "local"
    return kind(*files.values()), options


def _entry(folder, target, outside):
    if target == "outside":
        return outside
    way = "." if target == "own" else posixpath.relpath(target, folder)
    return "$ORIGIN" if way == "." else f"$ORIGIN/{way}"


def _on_windows(path):
    return path.replace(".so", ".pyd") if "." in path else f"{path}.exe"
