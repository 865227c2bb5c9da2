name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.14"] # the oldest and the newest
    # Debian 12, whose cross compilers the tests use.
    container:
      image: python:${{ matrix.python }}-slim-bookworm
      options: --privileged # the tests of the bare root make namespaces
    steps:
      - run: apt-get update && apt-get install -y ca-certificates git
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: bash .ci/run

  # The Mach-O fixtures, linked by Apple's tools and judged by the real dyld and codesign.
  macos:
    runs-on: macos-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install --constraint tests/locks/python.txt --editable '.[test]'
      - run: python -m pytest tests/macos/test_repair.py tests/macos/test_names.py

  # The PE fixtures under the real loader, with wheelfix itself on Windows. The runner has clang
  # and lld-link. It also has the C++ runtime in System32, so no test may count on its absence.
  windows:
    runs-on: windows-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11" # the one that the fixtures are linked to
      - run: python -m pip install --constraint tests/locks/python.txt --editable ".[test]"
      - run: >-
          python -m pytest -n auto tests/windows/test_repair.py tests/windows/test_late_loads.py
          tests/windows/test_hook.py tests/windows/test_loader.py tests/windows/test_delvewheel.py
          tests/windows/test_pe_reader.py tests/windows/test_pe_editor.py
          tests/windows/test_published.py tests/windows/test_own_dlls.py
