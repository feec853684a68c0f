name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  CI: "true"

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { script: test, python: "3.11" }
          - { script: test, python: "3.15" }
          - { script: test-install, python: "3.11" }
          - { script: test-lowest, python: "3.11" }
          - { script: break-guards, python: "3.11" }
          - { script: test-agents, python: "3.11" }
          - { script: test-programs, python: "3.11" }
    name: ${{ matrix.script }} on ${{ matrix.python }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/setup-node@v4
        with:
          node-version: "24"
      # Some tests fill a disk of their own, in a user namespace.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: scripts/${{ matrix.script }}

  windows:
    runs-on: windows-2022
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install uv
      - run: uv run --frozen --all-extras pytest -q -rsfE -n auto
      - run: uv tool install . && uv tool run --from . moorage demo

  macos:
    runs-on: macos-15
    timeout-minutes: 90
    env:
      CI: "" # so that a test whose program only Linux has is skipped
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: scripts/test
      - run: scripts/test-install

  with-micromamba:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        script: [check-systems, test-windows]
    name: ${{ matrix.script }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - run: scripts/${{ matrix.script }}

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: echo "OWNER_PASSWORD=$(openssl rand -hex 16)" > .env
      - run: docker compose up --build --wait
      - run: docker compose exec -T server moorage members add tester --all-projects
      - run: |
          token=$(docker compose exec -T server moorage token)
          curl --fail --header "Authorization: Bearer $token" http://127.0.0.1:7466/v1/status
