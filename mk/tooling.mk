# Support for editors, and the coverage report.

.PHONY: coverage run-coverage

# For clangd. A *_kernels.c file is listed with the baseline instruction set.
compile_command = {"directory": "$(CURDIR)", "file": "$(1)", "command": "$(CC) $(CFLAGS) $(CPPFLAGS) \
	$(CLANG_WARNINGS) $(call glue_flags,$(1)) -DFM_ASSERTIONS $(if $(filter %_kernels.c,$(1)),-DFM_ISA=baseline) -c $(1)"}
comma := ,

compile_commands.json: FORCE
	$(file >$@,[$(subst } {,}$(comma) {,$(foreach source,$(call sources,src test),$(call compile_command,$(source))))])

coverage:
	@scripts/install-packages gcovr
	@$(MAKE) -s VARIANT=coverage run-coverage

# When make runs as root, the server runs as nobody, and writes its counters beside the objects.
run-coverage:
	$(QUIET_MAKE) all
	find $(BUILD) -name '*.gcda' -delete
	find $(BUILD) -type d -exec chmod a+w {} +
	scripts/server throwaway $(TEST_PYTHON) -m pytest $(T)
	$(if $(T),,$(QUIET_MAKE) -O run-unit)
	mkdir -p build/coverage
	gcovr --filter src/ --gcov-ignore-parse-errors --print-summary -j $(JOBS) \
		--html-details build/coverage/index.html $(BUILD)/src
