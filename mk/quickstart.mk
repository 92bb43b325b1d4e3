# The goals for a new machine. Each installs the packages that it lacks and runs a throwaway server.

export PG_CONFIG TEST_PYTHON MAKE

.PHONY: demo psql test

demo:
	@scripts/install-packages build
	@scripts/server throwaway psql -Xq -v ON_ERROR_STOP=1 -P pager=off \
		-f sql/demo/tables.sql -f sql/demo/churn.sql

psql:
	@scripts/install-packages build
	@scripts/server throwaway sh -c 'psql -Xq -v ON_ERROR_STOP=1 -f sql/demo/tables.sql && psql'

test:
	@scripts/install-packages build test
	@$(MAKE) --no-print-directory unit
	@$(MAKE) --no-print-directory server-tests
