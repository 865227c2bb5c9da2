"""Works out the table in policies/providers/ from the listings of published wheels."""

import datetime
import json
import re
from collections import defaultdict
from dataclasses import dataclass
from email.parser import BytesHeaderParser
from fnmatch import fnmatchcase
from functools import cache
from itertools import dropwhile, groupby

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

SHARED_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib|dll|pyd)$|/(\w+)\.framework/Versions/\w+/\3$")
FILE_VERSION = re.compile(r"(?<=\.so)(?:\.\d+)+$|(?:\.\d+)+(?=\.dylib$)")
REPAIR_HASH = re.compile(r"[-.][0-9a-f]{8,}\.[^/]*$")
# Each marker has a value, so that none comes from the machine that runs the script.
PYTHON = {
    "implementation_name": "cpython",
    "implementation_version": "3.12.0",
    "platform_python_implementation": "CPython",
    "platform_release": "",
    "platform_version": "",
    "python_full_version": "3.12.0",
    "python_version": "3.12",
}

parse_requirement = cache(Requirement)


@dataclass(frozen=True)
class Platform:
    """The platform tags that a machine installs, and what markers see there."""

    tags: str
    os_name: str
    sys_platform: str
    platform_system: str
    platform_machine: str

    def installs(self, wheel):
        """Whether CPython on this platform can use the wheel."""
        return any(
            tag.interpreter.startswith(("cp3", "py3"))
            and re.fullmatch(f"any|{self.tags}", tag.platform)
            for tag in wheel.tags
        )

    def needs(self, requirement, extra):
        """Whether the requirement applies here, when the extra is asked for."""
        environment = PYTHON | vars(self) | {"extra": extra}
        return not requirement.marker or requirement.marker.evaluate(environment)


PLATFORMS = {
    "linux-x86_64": Platform("manylinux.*_x86_64", "posix", "linux", "Linux", "x86_64"),
    "linux-aarch64": Platform("manylinux.*_aarch64", "posix", "linux", "Linux", "aarch64"),
    "macos-arm64": Platform("macosx.*_(arm64|universal2)", "posix", "darwin", "Darwin", "arm64"),
    "macos-x86_64": Platform(
        "macosx.*_(x86_64|intel|universal2)", "posix", "darwin", "Darwin", "x86_64"
    ),
    "windows-amd64": Platform("win_amd64", "nt", "win32", "Windows", "AMD64"),
}


class Wheel:
    """A wheel as the index lists it."""

    def __init__(self, filename, url, uploaded=None, yanked=False):
        self.filename, self.url, self.yanked = filename, url, yanked
        self.uploaded = uploaded or datetime.date.max
        _, self.version, _, self.tags = parse_wheel_filename(filename)
        self.series = f"{self.version.major}.{self.version.minor}"


def listing_of(archive):
    """The little that the table needs from an open wheel."""
    names = archive.namelist()
    [path] = [name for name in names if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
    metadata = BytesHeaderParser().parsebytes(archive.read(path))
    return {
        "binaries": sorted(name for name in names if SHARED_LIBRARY.search(name)),
        "requires": metadata.get_all("Requires-Dist", []),
        "extras": metadata.get_all("Provides-Extra", []),
    }


def installed_path(name):
    """The path below site-packages, or from "/" below the prefix."""
    return re.sub(r"^[^/]+\.data/(purelib/|platlib/|data(?=/))", "", name)


def matches(text, globs):
    """Whether any of the globs matches. A star also matches a slash."""
    return any(fnmatchcase(text, glob) for glob in globs)


def without_aliases(paths):
    """Of a library's names, the one that is its SONAME by convention.

    That is the shortest with a version: libz.so.1 beside libz.so and libz.so.1.3.
    """
    by_library = defaultdict(dict)
    for path in paths:
        version = "".join(FILE_VERSION.findall(path))
        by_library[FILE_VERSION.sub("", path)][version] = path
    return {
        path
        for names in by_library.values()
        for version, path in names.items()
        if (version or len(names) == 1)
        and not any(other and version.startswith(f"{other}.") for other in names)
    }


def own_libraries(binaries, project):
    """The installed paths that the project's globs choose."""
    return without_aliases(
        path
        for path in map(installed_path, binaries)
        if matches(path, project.get("include", []))
        and not matches(path, project.get("exclude", []))
        and not REPAIR_HASH.search(path)
    )


def spans(items_by_series):
    """For each item, the first and last series of each unbroken run that has it."""
    found = defaultdict(list)
    for item in sorted(set().union(*items_by_series.values())):
        having = {series for series, items in items_by_series.items() if item in items}
        for has_item, run in groupby(items_by_series, having.__contains__):
            if has_item:
                run = list(run)
                found[item] += [run[0], run[-1]]
    return dict(found)


def projects_in(settings):
    """Each project's settings from providers.toml, with the defaults filled in."""
    return {
        canonicalize_name(name): settings["defaults"] | group
        for group in settings["group"]
        for name in group["projects"]
    }


class Table:
    """One platform's table.

    The index has two methods: wheels(name) lists a project, and listing(wheel) reads one wheel.
    """

    def __init__(self, projects, index, platform):
        self._projects, self._index, self._platform = projects, index, platform
        self._wheels = cache(self._wheels)
        self._libraries = cache(self._libraries)
        self._requirements = cache(self._requirements)
        self._newest = cache(self._newest)

    def _wheels(self, name):
        """The final releases that this platform installs, oldest first."""
        usable = filter(self._platform.installs, self._index.wheels(name))
        final = (wheel for wheel in usable if not wheel.version.is_prerelease)
        # Wheels for new Pythons may join a release later, so the earliest upload sorts last.
        by_upload = sorted(final, key=lambda wheel: (wheel.uploaded, wheel.filename), reverse=True)
        return sorted(by_upload, key=lambda wheel: wheel.version)

    def releases(self, name):
        """The newest wheel of each recent series. The last series counts however old it is."""
        newest = {wheel.series: wheel for wheel in self._wheels(name) if not wheel.yanked}
        since = self._projects[name]["since"]
        recent = dict(dropwhile(lambda item: item[1].uploaded < since, newest.items()))
        return recent or dict(list(newest.items())[-1:])

    def _libraries(self, name):
        return spans(
            {
                series: own_libraries(self._index.listing(wheel)["binaries"], self._projects[name])
                for series, wheel in self.releases(name).items()
            }
        )

    def _requirements(self, wheel, extra):
        """What the wheel asks for here, of the projects in the table."""
        return [
            requirement
            for requirement in map(parse_requirement, self._index.listing(wheel)["requires"])
            if canonicalize_name(requirement.name) in self._projects
            and self._platform.needs(requirement, extra)
        ]

    def _newest(self, name, versions):
        """The wheel that pip would choose. It takes a yanked one only when there is no other."""
        admitted = [wheel for wheel in self._wheels(name) if wheel.version in versions]
        return max(reversed(admitted), key=lambda wheel: not wheel.yanked, default=None)

    def _narrowed(self, root, extra, pins):
        """The pins, with those met on one walk through the newest releases that they admit."""
        met, seen, pending = dict(pins), set(), [(root, extra)]
        while pending:
            if (step := pending.pop()) in seen:
                continue
            seen.add(step)
            for requirement in self._requirements(*step):
                name = canonicalize_name(requirement.name)
                met[name] = met.get(name, SpecifierSet()) & requirement.specifier
                # A project's requirements are read once its pins are known: in the next walk.
                if name in pins and (wheel := self._newest(name, pins[name])):
                    pending += [(wheel, each) for each in ("", *sorted(requirement.extras))]
        return met

    def _pulled_in(self, name, wheel, extra):
        """The other projects with libraries that installing the wheel brings, directly or not."""
        pins = {name: SpecifierSet(f"=={wheel.version}")}
        while (narrowed := self._narrowed(wheel, extra, pins)) != pins:
            pins = narrowed
        return {other for other in pins if other != name and self._libraries(other)}

    def _extras(self, name):
        releases = self.releases(name).values()
        extras = {extra for wheel in releases for extra in self._index.listing(wheel)["extras"]}
        skipped = self._projects[name]["skip-extras"]
        return {extra for extra in map(canonicalize_name, extras) if not matches(extra, skipped)}

    def _entries_of(self, name):
        project, releases, libraries = (
            self._projects[name],
            self.releases(name),
            self._libraries(name),
        )
        always = {series: self._pulled_in(name, wheel, "") for series, wheel in releases.items()}
        entry = {
            "abi": libraries and project["abi"],
            "for-bundling": libraries and project.get("for-bundling"),
            "imports": project.get("imports"),
            "releases": list(releases),
            "libraries": libraries,
            "requires": spans(always),
        }
        yield name, {key: value for key, value in entry.items() if value}
        for extra in self._extras(name):
            added = {
                series: self._pulled_in(name, wheel, extra) - always[series]
                for series, wheel in releases.items()
            }
            yield f"{name}[{extra}]", {"releases": list(releases), "requires": spans(added)}

    def entries(self):
        """Each project and extra that has or brings a library here."""
        return {
            key: entry
            for name in self._projects
            for key, entry in self._entries_of(name)
            if entry.get("libraries") or entry.get("requires")
        }


def to_text(entries):
    """JSON with one library or requirement on each line."""

    def block(mapping, indent, show):
        lines = (f"{indent}{json.dumps(key)}: {show(value)}" for key, value in mapping.items())
        return "{\n" + ",\n".join(lines) + f"\n{indent[2:]}}}"

    def field(value):
        return block(value, "    ", json.dumps) if isinstance(value, dict) else json.dumps(value)

    return block(dict(sorted(entries.items())), "", lambda entry: block(entry, "  ", field)) + "\n"
