context:
  version: "0.1.0"

package:
  name: wheelfix
  version: ${{ version }}

source:
  path: ..

build:
  noarch: python
  script: python -m pip install --no-deps --no-build-isolation .
  python:
    entry_points:
      - wheelfix = wheelfix.cli:script

requirements:
  host:
    - python 3.11.*
    - pip
    - setuptools >=77
  # deflate is left out: it only makes wheels faster to read and write.
  run:
    - python >=3.11
    - auditwheel >=6.6,<7
    - backports.zstd >=1.1
    - capstone >=5.0.6,<6
    - conda-package-streaming >=0.13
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
      - wheelfix check "$PREFIX" --package python-zlib-ng

about:
  summary: Find and repair what stops native code in wheels and conda packages from loading
  license: MIT
  license_file: LICENSE
