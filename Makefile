# The extension, built with PGXS. The developers' targets are in mk/; see docs/development.md.

-include local.mk
PG_CONFIG ?= pg_config
# Under a name of its own, because PGXS sets PYTHON.
TEST_PYTHON := $(or $(PYTHON),/usr/bin/python3)

# These goals must work before PostgreSQL is installed, so they cannot include PGXS.
ifneq ($(filter demo psql test,$(MAKECMDGOALS)),)
include mk/quickstart.mk
else

EXTENSION = fitmodel
EXTVERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" fitmodel.control)
PG_MAJOR := $(shell $(PG_CONFIG) --version | sed 's/[^0-9]*\([0-9]*\).*/\1/')
BUILD = build/pg$(PG_MAJOR)$(addprefix -,$(VARIANT))

# A file named *_kernels.c is compiled once for each instruction set.
ISAS := baseline $(if $(findstring x86_64,$(shell $(CC) -dumpmachine)),avx2 avx512)
sources = $(sort $(shell find $(1) -name '*.c'))
objects = $(patsubst %.c,$(BUILD)/%.o,$(filter-out %_kernels.c,$(1))) \
	$(foreach isa,$(ISAS),$(patsubst %.c,$(BUILD)/%.$(isa).o,$(filter %_kernels.c,$(1))))
CORE_OBJS := $(call objects,$(call sources,src/core))

MODULE_big = fitmodel
OBJS := $(CORE_OBJS) $(call objects,$(call sources,src/pg))
SHLIB_LINK = -lm
INSTALL_SCRIPT_PARTS := $(sort $(wildcard sql/parts/*.sql))
DATA_built = build/fitmodel--$(EXTVERSION).sql
DATA = $(wildcard sql/fitmodel--*--*.sql)
REGRESS = $(sort $(basename $(notdir $(wildcard test/sql/*.sql))))
REGRESS_OPTS = --inputdir=test --load-extension=fitmodel
EXTRA_CLEAN = build compile_commands.json

override with_llvm = no
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

include mk/compile.mk mk/develop.mk mk/fuzz.mk mk/arm.mk mk/lint.mk mk/tooling.mk mk/package.mk

endif
