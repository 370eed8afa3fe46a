# On Windows, run make from Git Bash.
ifeq ($(OS),Windows_NT)
PYTHON ?= python
SCRIPTS := Scripts
else
PYTHON ?= python3
SCRIPTS := bin
endif
NEWEST_PYTHON ?= $(shell .ci/newest-python)
BIN := .venv/$(SCRIPTS)
INSTALL := -m pip install --quiet
# The tests import few of the modules that they install. Python compiles those on first use, and may keep the result.
INSTALL_FOR_TESTS := $(INSTALL) --no-compile
unexport PYTHONDONTWRITEBYTECODE
# The PyTorch that the tests are pinned to. Without a GPU, its CPU build is a far smaller download.
TORCH ?= torch==2.13.0
SOURCE ?= src/yolov3/bundled/sample.jpg

.PHONY: demo test test-newest lint bench gpu

demo: .venv/base
	$(BIN)/yolov3 detect "$(SOURCE)" $(if $(MODEL),--model "$(MODEL)") $(if $(NAMES),--names "$(NAMES)")

# PyTorch's idle threads would spin on the other process's core.
test: .venv/dev .venv-opencv4/ready
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses 2 --dist loadgroup

# A newer Python gets newer libraries, above all PyAV. This is a base install, without PyTorch.
test-newest: .venv-newest/ready
	.venv-newest/$(SCRIPTS)/pytest tests/test_video*.py -k "not real_video"
	YOLOV3_CACHE=$${YOLOV3_CACHE:-.kernel_cache} .venv-newest/$(SCRIPTS)/python -W error::DeprecationWarning \
		-m yolov3 detect src/yolov3/bundled/sample.jpg --json | grep '"person"'

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv-bench/ready
	.venv-bench/$(SCRIPTS)/python benchmarks/compare.py $(ARGS)

# GPU_PYTHON names a Python that has this package, PyTorch, pytest and hypothesis already, so that nothing is installed.
# A part that fails does not keep the others from running.
gpu: PHOTOS ?= $(DATA)
gpu: RUN = $(or $(GPU_PYTHON),$(BIN)/python) -u
gpu: $(if $(GPU_PYTHON),,.venv/dev)
	@test -e "$(PHOTOS)" || { echo "Give a folder of photos: make gpu PHOTOS=FOLDER"; exit 2; }
	$(RUN) -c "import torch; assert torch.cuda.is_available(), 'PyTorch finds no CUDA GPU'"
	status=0; \
	$(RUN) benchmarks/gpu.py "$(PHOTOS)" || status=1; \
	$(RUN) -m pytest --verbose tests/test_cudnn.py tests/test_fused*.py tests/test_gpu.py || status=1; \
	$(if $(DATA),$(RUN) benchmarks/gpu_training.py "$(DATA)" || status=1;) \
	exit $$status

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python $(INSTALL) --editable .
	touch $@

.venv/dev: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python $(INSTALL_FOR_TESTS) "$(TORCH)" --editable ".[dev,ray,serve,train]"
	touch $@ .venv/base

# OpenCV 4 still reads Darknet files, which makes it the tests' independent oracle. It cannot live beside OpenCV 5.
.venv-opencv4/ready:
	$(PYTHON) -m venv .venv-opencv4
	.venv-opencv4/$(SCRIPTS)/python $(INSTALL_FOR_TESTS) "opencv-python-headless<5"
	touch $@

.venv-newest/ready: pyproject.toml
	"$(NEWEST_PYTHON)" -m venv .venv-newest
	.venv-newest/$(SCRIPTS)/python $(INSTALL_FOR_TESTS) hypothesis pytest --editable .
	touch $@

.venv-bench/ready: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	.venv-bench/$(SCRIPTS)/python $(INSTALL) "$(TORCH)" "opencv-python-headless<5" matplotlib onnxruntime openvino nncf pycocotools --editable ".[serve,train]" psutil
	touch $@
