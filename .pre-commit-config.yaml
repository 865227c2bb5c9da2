# To check each commit: scripts/setup --quick && .venv/bin/pre-commit install
# The hooks run the tools in .venv, so tests/locks/python.txt is the only place that pins them.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        types: [python]
        # A change in one file can break the types of another.
        pass_filenames: false
