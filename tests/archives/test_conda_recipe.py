import pytest

from wheelfix.archives.conda.recipe import packaged_allow_lists, source_allow_lists

META_YAML = """\
{% set name = "Vendor" %}
{% set major = "9" %}
package:
  name: {{ name|lower }}-split
build:
  number: 0
outputs:
  - name: lib{{ name|lower }}
    build:
      missing_dso_whitelist:  # [linux]
        - $RPATH/libcuda.so.1  # [linux]
        - "*/libarm.so"  # [linux and aarch64]
        - libv.so.{{ major }}  # [linux and cuda != "None"]
        - libw.so.{{ minor }}  # [not osx]
        - "*/lib{{ anything }}.so"  # [linux]
      missing_dso_whitelist:  # [osx]
        - /usr/lib/libobjc.A.dylib  # [osx]
      runpath_whitelist:
        - /opt/vendor/*
    requirements:
      build:
        {{ more_requirements }}
        - {{ compiler("c") }}
  - name: tools
    build:
      missing_dso_whitelist:
        - libX11.so.6
  - name: docs
"""

RECIPE_YAML = """\
context:
  name: vendor
build:
  dynamic_linking:
    missing_dso_allowlist: [libshared.so]
outputs:
  - package:
      name: lib${{ name }}
    build:
      dynamic_linking:
        missing_dso_allowlist:
          - if: linux
            then: [libcuda.so.1]
            else: libobjc.dylib
        rpath_allowlist:
          - /opt/vendor/**
  - if: unix
    then:
      package:
        name: tools
"""

ON_LINUX = ("$RPATH/libcuda.so.1", "libv.so.9", "libw.so.*")


@pytest.mark.parametrize(
    ("name", "package", "subdir", "missing", "search_paths"),
    [
        ("meta.yaml", "libvendor", "linux-64", ON_LINUX, ("/opt/vendor/*",)),
        ("meta.yaml", "libvendor", "osx-arm64", ("/usr/lib/libobjc.A.dylib",), ("/opt/vendor/*",)),
        ("meta.yaml", "tools", "linux-64", ("libX11.so.6",), ()),
        ("meta.yaml", "docs", "linux-64", (), ()),
        ("meta.yaml", "vendor-split", "linux-64", (*ON_LINUX, "libX11.so.6"), ("/opt/vendor/*",)),
        ("recipe.yaml", "libvendor", "linux-64", ("libcuda.so.1",), ("/opt/vendor/**",)),
        ("recipe.yaml", "libvendor", "osx-arm64", ("libobjc.dylib",), ("/opt/vendor/**",)),
        ("recipe.yaml", "tools", "linux-64", ("libshared.so",), ()),
    ],
)
def test_the_lists_of_the_right_output(tmp_path, name, package, subdir, missing, search_paths):
    (tmp_path / name).write_text(META_YAML if name == "meta.yaml" else RECIPE_YAML)
    assert source_allow_lists(tmp_path, package, subdir) == (missing, search_paths)


@pytest.mark.parametrize(
    "value", ["null", "", "[unclosed", "&self [*self]", "[" * 1000, "{a: b}", "!!python/name:os {}"]
)
def test_what_cannot_be_read_allows_nothing(value):
    recipe = f"build:\n  missing_dso_whitelist: {value}\n".encode()
    assert packaged_allow_lists({"info/recipe/meta.yaml": recipe}) == ((), ())
