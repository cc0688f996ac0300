PYTHON ?= python3
BIN := .venv/bin
ARGS ?= --ops LSTM,MaxPool

.PHONY: run test gate status standings lint wheel chromium

run: .venv/.installed
	$(BIN)/opcheck run $(ARGS)

# Between them, these releases of onnx hold every erratum and every oddity of the format since 1.14.
WHEELS := $(patsubst %,.wheels/onnx-%.whl,1.14.1 1.17.0 1.18.0 1.19.0 1.21.0)

test: .venv/.installed-dev chromium $(WHEELS)
	$(BIN)/pytest -q -n auto

# The engine against its known failures. The CUDA source is compiled, and run on the CPU under the tests' shim.
GATE := $(BIN)/opcheck run --expect results/expected/engine.toml
gate: .venv/.installed-dev
	$(GATE) --backend numpy --all-variants
	$(GATE) --backend c,py:tests.engine.emulated_gpu
	$(GATE) --backend c,py:tests.engine.emulated_gpu --ops LSTM,MaxPool --float_as_half --float_as_double

status: .venv/.installed
	-$(BIN)/opcheck run --backend numpy,c,onnxruntime,reference --all-variants --out results/runs/status.jsonl
	$(BIN)/opcheck report results/runs/status.jsonl --markdown --brief --out results/STATUS.md

# Which generated cases a witness agrees with. OPS may name operators.
standings: .venv/.installed-dev
	$(BIN)/python -m tools.standings $(OPS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: .venv/.installed-dev
	.ci/check-wheel $(BIN)/python

# The dashboard's tests drive a browser: the system's, else Debian's where we may install it, else Playwright's.
chromium: .venv/.installed-dev
	command -v chromium || \
	{ [ "$$(id -u)" = 0 ] && apt-get update -qq && \
	  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends chromium fonts-dejavu-core; } || \
	$(BIN)/playwright install chromium

# Only their cases are read, so one build serves every machine.
.wheels/onnx-%.whl: | $(BIN)/python
	$(BIN)/python -m pip download --quiet --no-deps --only-binary :all: --python-version 3.11 \
	  --platform manylinux2014_x86_64 --platform manylinux_2_28_x86_64 --dest .wheels/$* onnx==$*
	mv .wheels/$*/*.whl $@
	rmdir .wheels/$*

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[onnxruntime]'
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/.installed
