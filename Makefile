# Each target finds an interpreter that has what it needs, or else sets up .venv.
# PYTHON=... names the one to try first. ARGS=... goes to the command.

interpreter = python=$$(PYTHON="$(PYTHON)" tools/interpreter $(1)) && "$$python"
pytest = $(call interpreter,pytest xdist hypothesis) -m pytest -n auto --dist worksteal
KERNEL_SOURCES = $(shell find potrf -name "*.cuh" -o -name "*.h")
MODE = test

.PHONY: eval bench check test lint format resources submission submit

eval:
	@$(call interpreter) eval.py eval --max-distance 2e-3 $(ARGS)

bench:
	@$(call interpreter) eval.py bench $(ARGS)

check: lint
	@$(pytest) -m "not slow and not gpu" $(ARGS)

test:
	@$(pytest) $(ARGS)

lint:
	@$(call interpreter,ruff mypy clang_format) -m ruff check . && \
	"$$python" -m ruff format --check . && \
	"$$python" -m mypy && \
	"$$python" -c 'import clang_format; clang_format.clang_format()' --dry-run -Werror $(KERNEL_SOURCES)

format:
	@$(call interpreter,ruff clang_format) -m ruff format . && \
	"$$python" -c 'import clang_format; clang_format.clang_format()' -i $(KERNEL_SOURCES)

resources:
	@$(call interpreter) -m tools.resources $(ARGS)

submission:
	@$(call interpreter) -m tools.bundle

submit:
	@$(call interpreter) eval.py submit --mode $(MODE) $(ARGS)
