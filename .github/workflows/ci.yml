name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

env:
  # On Linux, PyPI's PyTorch brings gigabytes of CUDA.
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  readme:
    name: The README's commands (${{ matrix.os }}, Python ${{ matrix.python }})
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, python: "3.11", train: true }
          - { os: ubuntu-latest, python: "3.15", train: true }
          - { os: ubuntu-24.04-arm, python: "3.13", train: true }
          - { os: macos-latest, python: "3.13", train: true }
          - { os: windows-latest, python: "3.13", train: true }
          # PyTorch has no wheels on PyPI for these two.
          - { os: macos-15-intel, python: "3.13", train: false }
          - { os: windows-11-arm, python: "3.13", train: false }
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Install, detect and export
        run: |
          pip install .
          cp src/yolov3/bundled/sample.jpg photo.jpg
          yolov3 detect photo.jpg --json | grep '"person"'
          yolov3 export --out built-in.onnx --nms
          yolov3 detect photo.jpg --model built-in.onnx --json | grep '"person"'
      - name: Train, evaluate, export and serve
        if: matrix.train
        run: |
          pip install ".[train,serve]"
          PYTHONPATH=tests python -c "import pathlib, support; support.square_dataset(pathlib.Path('my_dataset'), 16)"
          yolov3 train my_dataset --minutes 1
          yolov3 eval my_dataset --model runs/train/best.safetensors
          yolov3 export --model runs/train/best.safetensors --out my.onnx
          yolov3 serve --model my.onnx &
          trap 'kill $!' EXIT
          curl --fail --retry 60 --retry-delay 2 --retry-connrefused --data-binary @photo.jpg 127.0.0.1:8000/detect

  make:
    name: make demo, lint and test (${{ matrix.os }})
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - if: runner.os == 'Windows'
        run: choco install make --no-progress
      - run: make demo
      - if: runner.os == 'Linux'
        run: make lint
      - run: make test
        # Some tests send POSIX signals, fork, or compile Triton kernels. Elsewhere the suite reports, but does not block.
        continue-on-error: ${{ runner.os != 'Linux' }}
