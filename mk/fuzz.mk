# The libFuzzer targets in test/fuzz, and the long forms of the fault tests.

FUZZ_NAMES = $(or $(T_NAMES),$(patsubst test/fuzz/fuzz_%.c,%,$(wildcard test/fuzz/fuzz_*.c)))
FUZZ_HELPER_OBJS := $(call objects,$(filter-out test/fuzz/fuzz_%,$(wildcard test/fuzz/*.c)))
# A short, seeded run from the seeds alone; with FUZZ_SECONDS, a long one that keeps its corpus.
FUZZ_LIMIT = $(if $(FUZZ_SECONDS),-max_total_time=$(FUZZ_SECONDS),-seed=1 -runs=10000)
CORPUS = build/fuzz/$*$(if $(FUZZ_SECONDS),,-short)

.PHONY: fuzz run-fuzz soak upgrade-test

fuzz: $(PEERS_ENV)/bin/python
	@$(QUIET_MAKE) -k -O VARIANT=fuzz CC=clang run-fuzz

run-fuzz: $(addprefix run-fuzz-,$(FUZZ_NAMES))

$(BUILD)/fuzzers/%: $(BUILD)/test/fuzz/fuzz_%.o $(FUZZ_HELPER_OBJS) $(BUILD)/libtest.a $(BUILD)/libcore.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -fsanitize=fuzzer -o $@ $^ -Wl,--as-needed $(PROGRAM_LIBS) -ljansson

run-fuzz-%: $(BUILD)/fuzzers/% FORCE
	$(if $(FUZZ_SECONDS),,rm -rf $(CORPUS))
	mkdir -p $(CORPUS)
	$(if $(filter import,$*),$(PEERS_ENV)/bin/python test/fuzz/import_seeds.py $(CORPUS))
	FITMODEL_CORPUS=$(CORPUS) UBSAN_OPTIONS=print_stacktrace=1 $< $(FUZZ_LIMIT) -timeout=20 -len_control=0 \
		-artifact_prefix=build/fuzz/$*- $(CORPUS) >build/fuzz/$*.log 2>&1 || \
		{ grep -v '^#[0-9]' build/fuzz/$*.log | tail -60; false; }
	echo "fuzz $*: $$(tail -1 build/fuzz/$*.log)"

soak:
	FITMODEL_FAULTS=1000000 $(MAKE) -s unit T=faults
	FITMODEL_SOAK_SECONDS=60 $(MAKE) -s pytest T='-s test/system/test_operations_load.py'

# pg_upgrade from OLD_PG_CONFIG's version to PG_CONFIG's.
upgrade-test:
	@PG_CONFIG=$(OLD_PG_CONFIG) scripts/server throwaway sh -c 'FITMODEL_OLD_BINDIR=$$FITMODEL_BINDIR \
		$(MAKE) -s PG_CONFIG=$(shell command -v $(PG_CONFIG)) pytest T="-k test_pg_upgrade"'
