# Gates a change on the tracer's overhead. Copy it to .github/workflows/overhead.yml.
name: overhead

on:
  pull_request:
  # A pull request can read only the caches of its base branch, so that branch must make one.
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container: rust:1-bookworm
    env:
      RDMALAB_CACHE: /var/cache/rdmalab
    steps:
      - uses: actions/checkout@v4
      - run: ci/install
      - name: Name the kernel
        id: kernel
        run: |
          key=$(cargo run --release --locked --quiet --package rdmalab-kernel -- --cache-key)
          echo "key=$key" >> "$GITHUB_OUTPUT"
      - uses: actions/cache/restore@v4
        id: cache
        with:
          path: /var/cache/rdmalab
          key: rdmalab-kernel-${{ steps.kernel.outputs.key }}
      - run: ci/build
      # Saved now, so that a failing gate does not cost the next run a kernel build.
      - uses: actions/cache/save@v4
        if: steps.cache.outputs.cache-hit != 'true'
        with:
          path: /var/cache/rdmalab
          key: rdmalab-kernel-${{ steps.kernel.outputs.key }}
      - run: target/release/rdmalab gate --out gate
      - name: Show the summary
        if: always() && hashFiles('gate/summary.md') != ''
        run: cat gate/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: overhead-gate
          path: gate
