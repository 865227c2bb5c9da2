context:
  version: "0.1.0"
  deflate_version: "0.9.0"

recipe:
  name: wheelfix
  version: ${{ version }}

outputs:
  # The one dependency that is not taken from conda-forge: its makers' abi3 wheel, repackaged.
  - package:
      name: deflate
      version: ${{ deflate_version }}
    build:
      script:
        # rattler-build's default for pip is offline, and this output has no other source.
        - unset PIP_NO_INDEX
        - python -m pip install --no-deps --only-binary deflate deflate==${{ deflate_version }}
      python:
        version_independent: true
      dynamic_linking:
        binary_relocation: false
    requirements:
      host:
        - python 3.11.*
        - pip
      run:
        - python >=3.11
      ignore_run_exports:
        from_package:
          - python
    tests:
      - python:
          imports:
            - deflate
    about:
      summary: Python bindings for libdeflate
      license: MIT

  - package:
      name: wheelfix
    source:
      path: ..
    build:
      noarch: python
      script: python -m pip install --no-deps --no-build-isolation .
      python:
        entry_points:
          - wheelfix = wheelfix.cli:main
    requirements:
      host:
        - python 3.11.*
        - pip
        - setuptools >=77
      run:
        - python >=3.11
        - auditwheel >=6.6,<7
        - backports.zstd >=1.1
        - conda-package-streaming >=0.13
        - ${{ pin_subpackage("deflate", lower_bound="x.x", upper_bound=None) }}
        - packaging >=24
        # conda-build needs patchelf <0.18, and wheelfix refuses 0.18.0.
        - patchelf >=0.17.2,!=0.18.0
        - python-zlib-ng >=0.5
        - pyyaml >=6
        - rich >=13.8
        - typer >=0.16
    tests:
      # No `pip check`: conda's patchelf is not a Python distribution.
      - script:
          - wheelfix --version | grep --fixed-strings --word-regexp ${{ version }}
          - wheelfix doctor
          - wheelfix check "$PREFIX" --package deflate
    about:
      summary: Find and repair what stops native code in wheels and conda packages from loading
      license: MIT
      license_file: LICENSE
