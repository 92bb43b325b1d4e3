# Formatters and linters. They look at FILES: by default, what differs from HEAD.

LINT_BIN ?= $(PEERS_ENV)/bin
# Other goals must not call git: they also run in an unpacked archive.
ifneq ($(filter format lint,$(MAKECMDGOALS)),)
FILES ?= $(shell git diff --name-only --diff-filter=d HEAD; git ls-files --others --exclude-standard)
endif
C_FILES = $(filter %.c %.h,$(FILES))
PYTHON_FILES = $(filter %.py,$(FILES))
SHELL_FILES = $(filter-out %.py %.sql,$(filter scripts/% .ci/%,$(FILES)))
TIDY_TARGETS = $(addprefix tidy/,$(filter %.c,$(FILES)))

.PHONY: format lint lint-all lint-format lint-layers lint-python lint-shell $(TIDY_TARGETS)

format: $(LINT_BIN)/python
	$(if $(C_FILES),clang-format -i $(C_FILES))
	$(if $(PYTHON_FILES),$(LINT_BIN)/ruff check -q --fix-only $(PYTHON_FILES))
	$(if $(PYTHON_FILES),$(LINT_BIN)/ruff format -q $(PYTHON_FILES))

lint: $(LINT_BIN)/python
	@$(QUIET_MAKE) -k -O lint-format lint-layers lint-python lint-shell $(TIDY_TARGETS) FILES='$(FILES)'

lint-all:
	@$(MAKE) -s lint FILES="$$(git ls-files | xargs)"

lint-format:
	$(if $(C_FILES),clang-format --dry-run -Werror $(C_FILES))

lint-layers:
	$(LINT_BIN)/python scripts/check_layers.py src

lint-python:
	$(if $(PYTHON_FILES),$(LINT_BIN)/ruff check -q $(PYTHON_FILES))
	$(if $(PYTHON_FILES),$(LINT_BIN)/ruff format -q --check $(PYTHON_FILES))
	$(if $(filter-out test/system/%,$(PYTHON_FILES)),$(LINT_BIN)/mypy --no-error-summary)

lint-shell:
	$(if $(SHELL_FILES),$(LINT_BIN)/shellcheck $(SHELL_FILES))

# clang-tidy also reports clang's own warnings, so a gcc build and this cover both compilers.
$(TIDY_TARGETS): tidy/%:
	clang-tidy --quiet $* -- -std=gnu11 -Wall -Wmissing-prototypes -Wno-psabi $(CLANG_WARNINGS) \
		-fno-caret-diagnostics -isystem $(includedir_server) -Isrc -D_GNU_SOURCE -DFM_ASSERTIONS \
		 $(call glue_flags,$*) \
		$(if $(filter %_kernels.c,$*),-DFM_ISA=baseline)
