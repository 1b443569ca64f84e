name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - uses: actions/cache@v4
        with:
          path: ${{ runner.temp }}/datasets
          key: datasets-${{ hashFiles('src/mucluster/datasets/_download.py') }}
      - run: bash .ci/run
        env:
          MUCLUSTER_CACHE: ${{ runner.temp }}/datasets # The tests and tutorials download two real sets to it.
