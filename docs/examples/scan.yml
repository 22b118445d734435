# An untested GitHub Actions job. Replace PATH-OR-URL with the place of your copy of triton-repro.
jobs:
  scan:
    runs-on: ubuntu-latest
    env:
      REPRO_CACHE_DIR: ${{ github.workspace }}/.repro-cache
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install torch --index-url https://download.pytorch.org/whl/cpu
      - run: pip install . pytest PATH-OR-URL
      - uses: actions/cache/restore@v4
        with:
          path: .repro-cache/scans
          key: scan-${{ github.run_id }}
          restore-keys: scan-
      - run: |
          exec repro scan --target cuda:90 --target hip:gfx942 --triton 3.6.0 --triton 3.9.0 \
            --accept known.json --max-configs 4 -o scan -- pytest tests
      - uses: actions/cache/save@v4
        if: always()
        with:
          path: .repro-cache/scans
          key: scan-${{ github.run_id }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: scan
          path: scan
