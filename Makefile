PYTHON ?= python3
BIN := .venv/bin
ARGS ?= --ops LSTM,MaxPool
# The tests start thousands of interpreters, which would each compile what they import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test gate status scoreboard standings lint wheel chromium firefox

run: .venv/.installed
	$(BIN)/opcheck run $(ARGS)

# Between them, these releases of onnx hold every erratum and every oddity of the format since 1.14.
WHEELS := $(patsubst %,.wheels/onnx-%.whl,1.14.1 1.17.0 1.18.0 1.19.0 1.21.0)

# Other teams' runtimes, each installed in a folder of its own, at the versions in tools/runtimes/.
WEB := $(if $(shell command -v npm),onnxruntime-web)
LIGHT_RUNTIMES := tract opencv tinygrad $(WEB)
RUNTIMES ?= $(LIGHT_RUNTIMES) tvm iree
# For tinygrad, whose bfloat16 needs a recent one.
export CLANG ?= $(lastword clang $(sort $(wildcard /usr/bin/clang-[1-9][0-9])))

test: .venv/.installed-dev chromium firefox $(WHEELS) $(LIGHT_RUNTIMES:%=.runtimes/%/.installed)
	$(BIN)/pytest -q -n auto

# The engine against its known failures. The CUDA source is compiled, and run on the CPU under the tests' shim.
GATE := $(BIN)/opcheck run --expect results/expected/engine.toml
gate: .venv/.installed-dev
	$(GATE) --backend numpy --all-variants
	$(GATE) --backend c,py:tests.engine.emulated_gpu
	$(GATE) --backend c,py:tests.engine.emulated_gpu --ops LSTM,MaxPool --float_as_half --float_as_double
	$(BIN)/opcheck run --suite graphs --quick --backend numpy
	$(BIN)/opcheck run --suite graphs --quick --backend c --shard 1/10

# The dashboard and results/STATUS.md. `scoreboard` runs every backend anew. `status` runs those of opcheck's own
# environment, and another runtime only if it has no run yet, or its pinned version has changed.
SCORES := results/runs/scoreboard
SCORE := $(BIN)/opcheck run --timeout 300
OR_SOME_FAILED := || [ $$? = 1 ]

scoreboard:
	rm -f $(RUNTIMES:%=$(SCORES)/%.jsonl)
	$(MAKE) status

status: .venv/.installed-dev $(RUNTIMES:%=$(SCORES)/%.jsonl)
	$(SCORE) --backend numpy,c,onnxruntime,reference --all-variants --out $(SCORES)/own.jsonl $(OR_SOME_FAILED)
	$(SCORE) --backend openvino --out $(SCORES)/openvino.jsonl $(OR_SOME_FAILED)
	$(BIN)/opcheck report $(SCORES) --markdown --brief --out results/STATUS.md
	$(BIN)/opcheck report $(SCORES) --html

$(SCORES)/%.jsonl: tools/runtimes/%.txt | .runtimes/%/.installed .venv/.installed-dev
	CC=$(CLANG) $(SCORE) --backend $* --python .runtimes/$* --out $@ $(OR_SOME_FAILED)

$(SCORES)/onnxruntime-web.jsonl: tools/runtimes/onnxruntime-web.txt | .runtimes/onnxruntime-web/.installed .venv/.installed-dev
	NODE_PATH=.runtimes/onnxruntime-web/node_modules $(SCORE) --backend onnxruntime-web --out $@ $(OR_SOME_FAILED)

.DELETE_ON_ERROR:
.PRECIOUS: .runtimes/%/.installed
.runtimes/%/.installed: tools/runtimes/%.txt tools/runtimes/common.txt | $(BIN)/python
	$(BIN)/python -m venv --clear --without-pip $(@D)
	$(BIN)/python -m pip --python $(@D)/bin/python install --quiet --no-compile $(^:%=--requirement %)
	touch $@

.runtimes/onnxruntime-web/.installed: tools/runtimes/onnxruntime-web.txt
	npm install --prefix $(@D) --ignore-scripts --no-audit --no-fund --silent $$(cat $<)
	touch $@

# Which generated cases a witness agrees with. OPS may name operators.
standings: .venv/.installed-dev
	$(BIN)/python -m tools.standings $(OPS)
	$(if $(OPS),,$(BIN)/python -m tools.graph_standings)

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

# They run in Firefox too where there is one, and say so where there is none.
firefox: chromium
	-command -v firefox || command -v firefox-esr || \
	{ [ "$$(id -u)" = 0 ] && apt-get update -qq && \
	  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends firefox-esr; }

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
