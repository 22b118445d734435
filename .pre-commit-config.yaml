# The hook calls the Makefile, so it uses the versions that pyproject.toml pins, as CI does.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and the import rules
        entry: make lint
        language: system
        pass_filenames: false
        types_or: [python, toml, markdown]
