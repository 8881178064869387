PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
STUBS := clients/python
PROTOC_VERSION := 1.71.0
PROTOC := .tools/protoc-$(PROTOC_VERSION)

.PHONY: demo test lint protos gpu-check

demo: .venv/.serve
	@$(BIN)/policylens demo

# With CI=true this also runs the tests that need the tools that .ci/tools installs.
test: .venv/.develop
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(if $(CI),,-m "not ci")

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
	$(PROTOC)/bin/pip install --quiet grpcio-tools==$(PROTOC_VERSION) protobuf==5.29.6 \
		googleapis-common-protos==1.75.0
	touch $@

# ONNX Runtime's CPU and GPU builds overwrite each other, so this has a venv of its own.
gpu-check:
	@nvidia-smi --list-gpus || { echo "no GPU to check: nvidia-smi finds none"; exit 1; }
	$(PYTHON) -m venv .tools/gpu
	.tools/gpu/bin/pip install --quiet --editable ".[gpu]" psutil
	.tools/gpu/bin/python benchmarks/gpu_check.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.serve: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[cpu]"
	touch $@

.venv/.develop: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[cpu,train,dev]"
	touch $@ .venv/.serve
