# Each target does its own set-up, under build/. PYTHON=python3.12 chooses the interpreter.
export PYTHON ?= python3

.PHONY: demo test test-deploy bench fuzz clean

demo: ## Catch a real leak, in under a minute. Needs no compiler and no root.
	@.ci/venv build/demo .
	@build/demo/bin/python examples/demo.py

test: ## Lint, types, layers and tests, against the built wheel.
	@.ci/test

GUESTS ?= 2
test-deploy: ## systemd, Kubernetes and arm64, in virtual machines. Each of GUESTS takes a core.
	@.ci/install-wheel guest
	@.ci/deploy-tools
	PATH="$(CURDIR)/build/uv/bin:$$PATH" build/test/bin/pytest tests/guest \
		--numprocesses $(GUESTS) --dist loadfile --durations 10

bench: ## The figures of docs/performance.md.
	@.ci/install-wheel bench
	build/test/bin/python -m benchmarks

FUZZ_SECONDS ?= 120
fuzz: ## Coverage-guided fuzzing of every parser, each for FUZZ_SECONDS.
	@.ci/install-wheel fuzz
	build/test/bin/python -m tests.fuzz --seconds $(FUZZ_SECONDS)

clean:
	rm -rf build
