"""The benchmark's part on growth: each shape of package at one size, and at ten times that."""

import random
import shutil
from math import isqrt

from common import WHEELFIX, measure, print_table

from tests.support import linux, wheels
from wheelfix.formats.elf.tiny import tiny_library
from wheelfix.model.binary import Linkage


def library(name, needs=(), search_paths=("$ORIGIN",)):
    """It has no code, since thousands are needed."""
    return tiny_library("x86_64", 0, Linkage(name, (*needs, "libc.so.6"), search_paths), 4096)


def layers(count, width, **linkage):
    """Each library needs the `width` before it."""
    names = [f"lib{number}.so" for number in range(count)]
    return {
        name: library(name, names[max(0, place - width) : place], **linkage)
        for place, name in enumerate(names)
    }


class Shapes:
    """Each method builds an input of some size, and gives wheelfix's arguments for it."""

    def __init__(self, scratch):
        self._scratch, self._project = scratch, linux.Project(scratch)
        foo = linux.library(self._project.libs / "libfoo.so", linux.returns("foo", 42))
        self._core = self._project.module(linux.returns("value", "foo()", "foo"), foo).read_bytes()

    def _directory(self, files):
        top = self._scratch / "tree"
        shutil.rmtree(top, ignore_errors=True)
        for name, data in files.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_bytes(data)
        return top

    def _repair(self, files, libraries=None):
        wheel = wheels.pack(self._scratch / "dist", files)
        return "repair", wheel, "-l", libraries or self._project.libs, "-w", self._scratch / "out"

    def members(self, count):
        files = {f"demo/{i % 999}/{i}.py": b"x = 1" for i in range(count)}
        return self._repair({"demo/core.so": self._core} | files)

    def binaries(self, count):
        return self._repair({f"demo/{i}/core.so": self._core + bytes(i) for i in range(count)})

    def megabytes(self, count):
        noise = random.Random(0).randbytes(1 << 19).hex().encode()
        return self._repair({"demo/core.so": self._core + noise * count})

    def layered(self, count):
        return "check", self._directory(layers(count, 10))

    def dense(self, needs):
        count = isqrt(2 * needs)
        return "check", self._directory(layers(count, count))

    def chain(self, count):
        return "check", self._directory(layers(count, 1))

    def chain_without_paths(self, count):
        return "repair", "--in-place", self._directory(layers(count, 1, search_paths=()))

    def chain_to_copy(self, count):
        module = library(None, [f"lib{count - 1}.so"], ())
        return self._repair({"demo/core.abi3.so": module}, self._directory(layers(count, 1)))

    def modules_on_one_graph(self, count):
        files = {f"demo/libs/{name}": data for name, data in layers(count, 3).items()}
        for number in range(count):
            module = library(None, [f"lib{number}.so"], ("$ORIGIN/libs",))
            files[f"demo/m{number}.abi3.so"] = module
        return self._repair(files)

    def deep_paths(self, depth):
        files = {}
        for number in range(50):
            folder = f"demo/{number}/" + "d/" * depth
            files[f"{folder}core.so"] = self._core + bytes(number)
        return self._repair(files)

    def namesakes(self, count):
        files = {}
        for number in range(count):
            files[f"demo/{number}/liba.so"] = library("liba.so") + bytes(number)
            files[f"demo/{number}/core.abi3.so"] = library(None, ["liba.so"])
        return self._repair(files)

    def placeholders(self, count):
        source = linux.opens("value", f"libfoo_{'%s' * count}x.so", "foo")
        files = {f"demo/libfoo_{'a' * 100}{n}.so": library(None) + bytes(n) for n in range(100)}
        files["demo/libfoo.so"] = linux.library(self._scratch / "opener/libfoo.so", source)
        return self._repair(files)


ROWS = (
    ("`repair` {:,} members", Shapes.members, 20_000),
    ("`repair` {} binaries", Shapes.binaries, 200),
    ("`repair` {} MB in one binary", Shapes.megabytes, 50),
    ("`check` {} libraries, each needing ten", Shapes.layered, 300),
    ("`check` a dense graph of {:,} needs", Shapes.dense, 5_000),
    ("`check` a chain of {}", Shapes.chain, 500),
    ("`repair` a chain of {} in place", Shapes.chain_without_paths, 200),
    ("`repair` a chain of {} to be copied", Shapes.chain_to_copy, 200),
    ("`repair` {} modules on as many libraries", Shapes.modules_on_one_graph, 200),
    ("`repair` paths {} folders deep", Shapes.deep_paths, 40),
    ("`repair` {} namesakes", Shapes.namesakes, 100),
    ("`repair` {} placeholders in a name", Shapes.placeholders, 6),
)


def measure_growth(scratch):
    """Prints the table, and returns the most that ten times the input cost."""
    shapes, rows, growths = Shapes(scratch), [], []
    for title, shape, size in ROWS:
        small, large = (measure(WHEELFIX, *shape(shapes, n)) for n in (size, 10 * size))
        growths.append(large.seconds / small.seconds)
        cells = (f"{each.seconds:.2f} s, {each.megabytes:.0f} MB" for each in (small, large))
        rows.append([title.format(size), *cells, f"{growths[-1]:.1f}x"])
    print_table(["Job", "As given", "Ten times that", "Growth"], rows)
    return max(growths)
