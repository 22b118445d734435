name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1" # the slow tier, each Monday
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: ${{ github.event_name == 'schedule' && 240 || 30 }}
    strategy:
      fail-fast: false
      matrix:
        # The oldest Python that we support, one that has wheels of every Triton, and the newest that has any.
        python: ["3.10", "3.12", "3.14"]
    env:
      PYTHON: python${{ matrix.python }}
      SLOW: ${{ github.event_name == 'schedule' && '1' || '' }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run
