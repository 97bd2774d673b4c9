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
          aotc bundle samples/t5/bundle.toml -o t5.so --label "commit=$GITHUB_SHA"

      # `inspect` checks every checksum. `run` loads the bundle as a replica would.
      - name: Verify
        run: |
          aotc inspect t5.so
          aotc run t5.so --entry encoder --inputs samples/t5/exported/inputs.npz --outputs got.npz
          aotc run t5.so --entry decoder --inputs samples/t5/exported/inputs.npz
          python - <<'END'
          import numpy as np
          expected = np.load("samples/t5/exported/expected.npz")["hidden"]
          np.testing.assert_allclose(np.load("got.npz")["hidden"], expected, atol=1e-4)
          END

      - uses: actions/upload-artifact@v4
        with:
          name: t5
          path: t5.so
