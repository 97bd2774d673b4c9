# A GitHub Actions workflow that builds and verifies the bundle of this folder. Copy it to
# .github/workflows/, and change the paths to those of your own model.
name: bundle

on: [push, pull_request]

jobs:
  bundle:
    runs-on: ubuntu-latest
    container: debian:12
    env:
      AOTC_CACHE_DIR: /var/cache/aotc
      HF_HOME: /var/cache/huggingface
    steps:
      - uses: actions/checkout@v4

      - uses: actions/cache@v4
        with:
          path: |
            /var/cache/aotc
            /var/cache/huggingface
            ~/.cache/ccache
          key: bundle-${{ github.sha }}
          restore-keys: bundle-

      - name: Install
        run: |
          ./dev build
          .venv/bin/python -m pip install -c requirements/constraints.txt -r requirements/models.txt
          echo "$PWD/.venv/bin" >> "$GITHUB_PATH"

      - name: Export
        run: |
          python samples/t5/export.py

      - name: Build
        run: |
          aotc bundle samples/t5/bundle.toml -o t5.so --embed-test --label "commit=$GITHUB_SHA"

      # Both entry points run beside eager at several sizes, and the encoder on a real sentence too.
      # With the embedded test, a replica can check the bundle by `aotc verify t5.so`, without torch.
      - name: Verify
        run: |
          from=samples/t5/exported
          aotc verify t5.so --entry encoder --against $from/encoder.pt2
          aotc verify t5.so --entry decoder --against $from/decoder.pt2
          aotc verify t5.so --entry encoder --against $from/encoder.pt2 --inputs $from/inputs.npz --check-finite

      - uses: actions/upload-artifact@v4
        with:
          name: t5
          path: t5.so
