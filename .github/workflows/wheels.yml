# Builds and tries the wheels and the sdist. It publishes nothing.
name: Wheels

on:
  workflow_dispatch:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        # The wheel for 3.12 serves every later Python.
        python: ["3.11", "3.12"]
        build: [cpu, cuda12, cuda13]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: mamba-org/setup-micromamba@v2
      - run: make wheels BUILDS=${{ matrix.build }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.build }}-${{ matrix.runner }}-python${{ matrix.python }}
          path: dist/
