# Release files, written to build/.

.PHONY: dist deb stored-models

# A PGXN archive of the committed tree.
dist:
	@mkdir -p build
	git archive --format zip --prefix fitmodel-$(EXTVERSION)/ -o build/fitmodel-$(EXTVERSION).zip HEAD

deb:
	@$(QUIET_MAKE) all
	scripts/make-deb $(EXTVERSION) $(PG_MAJOR)

# Once per release. The files of earlier releases never change.
stored-models:
	@scripts/server throwaway psql -Xq -v ON_ERROR_STOP=1 -f test/stored/record.sql \
		-o test/stored/$(EXTVERSION).jsonl
