# No merge waits for this.
name: JAX's pre-release

on:
  workflow_dispatch:
  schedule:
    - cron: "17 4 * * 1"

permissions:
  contents: read

jobs:
  contract:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: .ci/prerelease
        env:
          # Set this repository variable to the index of JAX's nightly builds.
          PIP_EXTRA_INDEX_URL: ${{ vars.JAX_NIGHTLY_INDEX }}
