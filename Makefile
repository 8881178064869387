PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
STUBS := clients/python
PROTOC_VERSION := 1.71.0
PROTOC := .tools/protoc-$(PROTOC_VERSION)
UV_VERSION := 0.13.15
UV := .tools/uv-$(UV_VERSION)

.PHONY: demo docs test lint protos lock gpu-check cluster-check

demo: .venv/.serve
	@$(BIN)/policylens demo

# With CI=true this also runs the tests that need the tools that .ci/tools installs.
test: .venv/.develop
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(if $(CI),,-m "not ci")

# Runs the tutorials. A warning, such as a broken link or a page that the README lacks, fails it.
docs: .venv/.develop
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . site/html
	cp site/html/README.html site/html/index.html
	@echo "$(CURDIR)/site/html/index.html"

lint: .venv/.develop
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# Other KServe clients define the same message names, so ours go in a descriptor pool of their own.
protos: .venv/.develop $(PROTOC)/installed
	mkdir -p .tools/include/google/rpc
	cp $(PROTOC)/lib/*/site-packages/google/rpc/status.proto .tools/include/google/rpc/
	PATH="$(BIN):$$PATH" $(PROTOC)/bin/python -m grpc_tools.protoc \
		-I protos -I .tools/include \
		--python_out=$(STUBS) --grpc_python_out=$(STUBS) \
		--mypy_out=quiet:$(STUBS) --mypy_grpc_out=quiet:$(STUBS) protos/policylens/*/*.proto
	perl -pi -e 's/_pool.Default\(\)/_pool.DescriptorPool()/' $(STUBS)/policylens/kserve/*_pb2.py

# Stubs refuse a protobuf or gRPC older than their generator, so this sets the client's floors.
$(PROTOC)/installed:
	$(PYTHON) -m venv $(PROTOC)
	$(PROTOC)/bin/pip install --quiet --no-deps grpcio-tools==$(PROTOC_VERSION) \
		googleapis-common-protos==1.75.0
	touch $@

# Pins every package of every extra, on every platform. A pin stays for as long as it fits.
lock: $(UV)/installed
	$(UV)/bin/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 --quiet \
		--no-annotate --custom-compile-command "make lock" --output-file constraints.txt $(UPGRADE)

$(UV)/installed:
	$(PYTHON) -m venv $(UV)
	$(UV)/bin/pip install --quiet uv==$(UV_VERSION)
	touch $@

# ONNX Runtime's CPU and GPU builds overwrite each other, so this has a venv of its own.
gpu-check:
	@nvidia-smi --list-gpus || { echo "no GPU to check: nvidia-smi finds none"; exit 1; }
	$(PYTHON) -m venv .tools/gpu
	.tools/gpu/bin/pip install --quiet --constraint constraints.txt --editable ".[gpu,train]" psutil
	.tools/gpu/bin/python benchmarks/gpu_check.py

# Installs the chart on a real cluster, in an emulated machine.
cluster-check: .venv/.develop
	bash tests/deploy/cluster/tools
	PATH="$(CURDIR)/.tools/bin:$$PATH" $(BIN)/pytest --verbose --durations=0 tests/deploy/cluster/check.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.serve: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[cpu]"
	touch $@

.venv/.develop: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[cpu,train,dev]"
	touch $@ .venv/.serve
