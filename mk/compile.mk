# Compiler flags, and the rules that put objects under build/.

# A relocated PostgreSQL, such as conda-forge's, names the compiler and the warnings of the
# machine that built it.
ifeq ($(shell command -v $(firstword $(CC))),)
CC = gcc
AR = ar
endif
override CFLAGS := $(filter-out -Wdeclaration-after-statement -Wmissing-variable-declarations,$(CFLAGS))

CLANG_WARNINGS = -Wno-unknown-warning-option -Wno-ignored-optimization-argument \
	-Wno-compound-token-split-by-macro -Wno-ignored-attributes
WARNINGS = -Wno-psabi $(if $(WERROR),-Werror) \
	$(if $(findstring clang,$(CC)),$(CLANG_WARNINGS),-Wshadow=compatible-local)

# A variant is a separate build with assertions and, except for "assert", sanitizers or coverage.
SANITIZE = -fsanitize=address,undefined -fno-sanitize-recover=all
VARIANT_FLAGS_asan = $(SANITIZE)
VARIANT_FLAGS_tsan = -fsanitize=thread
VARIANT_FLAGS_coverage = --coverage
VARIANT_FLAGS_fuzz = $(SANITIZE) -fsanitize=fuzzer-no-link
optimize = $(if $(VARIANT_FLAGS_$(VARIANT)),-O1,$(1))

# No contraction: a result must not depend on whether the compiler fused a multiply and an add.
override CFLAGS += -std=gnu11 -pthread -ffp-contract=off -fno-math-errno -fvisibility=hidden \
	$(WARNINGS) $(VARIANT_FLAGS_$(VARIANT))
override CPPFLAGS += -Isrc -idirafter mk/include
# The sanitizers do not follow the fortified longjmp.
override CPPFLAGS += $(if $(findstring sanitize,$(VARIANT_FLAGS_$(VARIANT))),-U_FORTIFY_SOURCE -DFM_SANITIZED)
override CPPFLAGS += $(if $(VARIANT),-DFM_ASSERTIONS)
GLUE_FLAGS_15 = -include mk/include/pg15_exports.h
glue_flags = $(if $(filter src/pg/%,$(1)),$(GLUE_FLAGS_$(PG_MAJOR)))

ISA_FLAGS_avx2 = -mavx2 -mfma -mbmi -mbmi2 -mlzcnt -mpopcnt -mf16c
ISA_FLAGS_avx512 = $(ISA_FLAGS_avx2) -mavx512f -mavx512bw -mavx512dq -mavx512vl

COMPILE = $(CC) $(CFLAGS) $(CPPFLAGS) $(call glue_flags,$<) -MMD -MP -c -o $@ $<

$(BUILD)/%.o: %.c $(BUILD)/flags
	@mkdir -p $(@D)
	$(COMPILE) $(call optimize,-O2)

define kernel_rule
$(BUILD)/%.$(1).o: %.c $(BUILD)/flags
	@mkdir -p $$(@D)
	$$(COMPILE) $(call optimize,-O3) -DFM_ISA=$(1) $(ISA_FLAGS_$(1))
endef
$(foreach isa,$(ISAS),$(eval $(call kernel_rule,$(isa))))

# Rewrites the target only when the text differs, so that what depends on it is rebuilt when a
# flag changes or a file goes away.
remember = @mkdir -p $(@D); echo '$(subst ','\'',$(1))' | cmp -s - $@ || \
	echo '$(subst ','\'',$(1))' >$@

.PHONY: FORCE
$(BUILD)/flags: FORCE
	$(call remember,$(CC) $(CFLAGS) $(CPPFLAGS))
$(BUILD)/core-members: FORCE
	$(call remember,$(CORE_OBJS))
build/library-members: FORCE
	$(call remember,$(OBJS))
build/script-members: FORCE
	$(call remember,$(INSTALL_SCRIPT_PARTS))

$(shlib): build/library-members

$(DATA_built): $(INSTALL_SCRIPT_PARTS) build/script-members
	cat /dev/null $(INSTALL_SCRIPT_PARTS) >$@

$(BUILD)/libcore.a: $(CORE_OBJS) $(BUILD)/core-members
	rm -f $@
	$(AR) qcsT $@ $(CORE_OBJS)

-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
