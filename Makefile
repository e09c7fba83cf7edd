export PATH := $(CURDIR)/.venv/bin:$(PATH):$(CURDIR)/.tools/bin
# Set-up compiles nothing ahead, since most of what it installs is never imported.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-gpu lint

demo:
	@scripts/setup
	.venv/bin/reelmill run --list samples/demo.jsonl

test:
	@scripts/setup test
	.venv/bin/pytest -n 2 --dist loadfile --no-loadscope-reorder -m "not slow"

test-all:
	@scripts/setup test
	.venv/bin/pytest

test-gpu:
	@scripts/setup test
	.venv/bin/pytest -m gpu

lint:
	@scripts/setup test
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
