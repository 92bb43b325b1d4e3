# The quick loop: a standing server, single tests and benchmarks. Nothing here installs Debian packages.

JOBS ?= $(shell nproc)
QUIET_MAKE = $(MAKE) -s --no-print-directory -j$(JOBS)
export PG_CONFIG MAKE JOBS

.PHONY: server-start server-stop server-psql pytest regress server-tests server-tests-asan
.PHONY: unit tsan run-unit bench bench-prepare

# The tests run against a build with assertions. VARIANT= selects the release build.
TEST_VARIANT = $(if $(filter undefined,$(origin VARIANT)),assert,$(VARIANT))
TEST_SERVER = VARIANT=$(TEST_VARIANT) scripts/server

server-start:
	@$(TEST_SERVER) start

server-stop:
	@scripts/server stop

server-psql:
	@$(TEST_SERVER) use psql

pytest:
	@$(TEST_SERVER) use $(TEST_PYTHON) -m pytest $(T)

regress:
	@$(TEST_SERVER) use $(MAKE) -s installcheck

server-tests:
	@$(TEST_SERVER) throwaway sh -c '$(MAKE) -s installcheck && $(TEST_PYTHON) -m pytest'

# The extension under ASan and UBSan. An uninstrumented server has to preload their runtime.
ifeq ($(VARIANT),asan)
export SERVER_PRELOAD := $(shell $(CC) -print-file-name=libasan.so)
endif

server-tests-asan:
	@$(MAKE) -s VARIANT=asan pytest

# Stand-alone programs: a main file, the helpers in test/unit and the core, with no server.
TEST_HELPER_OBJS := $(call objects,$(filter-out test/unit/test_%,$(wildcard test/unit/*.c)))
PROGRAM_PATHS = -L$(pkglibdir) -L$(libdir)
PROGRAM_LIBS = $(PROGRAM_PATHS) -lpgcommon -lpgport -lcmocka -llapacke -llapack -lblas -lm

$(BUILD)/libtest.a: $(TEST_HELPER_OBJS)
	rm -f $@
	$(AR) qcsT $@ $^

$(BUILD)/bin/%: $(BUILD)/test/%.o $(BUILD)/libtest.a $(BUILD)/libcore.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -o $@ $^ -Wl,--as-needed $(PROGRAM_LIBS)

# T also carries pytest's arguments, whose colons must stay out of the rules.
T_NAMES = $(if $(findstring :,$(T)),,$(T))
UNIT_NAMES = $(or $(T_NAMES),$(patsubst test/unit/test_%.c,%,$(wildcard test/unit/test_*.c)))

unit:
	@$(QUIET_MAKE) -k -O VARIANT=asan run-unit

tsan:
	@$(QUIET_MAKE) -k -O VARIANT=tsan run-unit

run-unit: $(addprefix run-unit-,$(UNIT_NAMES))

run-unit-%: $(BUILD)/bin/unit/test_% FORCE
	UBSAN_OPTIONS=print_stacktrace=1 TSAN_OPTIONS=halt_on_error=1 $(EMULATOR) $<

PEERS_ENV ?= build/envs/peers
ONEDAL_ENV ?= build/envs/onedal
BENCH_DATA ?= build/bench-data
KERNEL_BENCHES = $(patsubst test/%.c,$(BUILD)/bin/%,$(wildcard test/bench/kernel_*.c))
RUN_BENCH = scripts/server use $(PEERS_ENV)/bin/python test/bench/run.py --only '$(ONLY)' \
	--onedal $(ONEDAL_ENV)/bin/python --data $(BENCH_DATA) --programs $(BUILD)/bin/bench

$(PEERS_ENV)/bin/python:
	scripts/conda-env peers $(PEERS_ENV)

$(ONEDAL_ENV)/bin/python:
	scripts/conda-env onedal $(ONEDAL_ENV)

bench bench-prepare: $(PEERS_ENV)/bin/python $(ONEDAL_ENV)/bin/python

bench-prepare:
	@$(QUIET_MAKE) all $(KERNEL_BENCHES)
	@$(RUN_BENCH) --prepare

bench:
	@$(QUIET_MAKE) all $(KERNEL_BENCHES)
	@$(RUN_BENCH) $(addprefix --side ,$(SIDE)) $(addprefix --repeat ,$(REPEAT))

# The generated parts of the documentation.
.PHONY: reference plots

reference:
	@scripts/server use psql -Xq -v ON_ERROR_STOP=1 -f scripts/reference.sql -o docs/reference.md

plots:
	@scripts/server throwaway psql -Xq -v ON_ERROR_STOP=1 -f sql/demo/tables.sql -f sql/demo/plots.sql
