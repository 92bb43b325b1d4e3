# The unit tests for aarch64, cross-compiled and run under qemu.

ARM_ROOT = $(CURDIR)/build/arm-sysroot
ARM_LIBDIRS = $(addprefix $(ARM_ROOT)/usr/lib/,postgresql/$(PG_MAJOR)/lib aarch64-linux-gnu \
	aarch64-linux-gnu/blas aarch64-linux-gnu/lapack)
ARM_LIBRARY_PATH = $(subst $() ,:,$(ARM_LIBDIRS))

.PHONY: unit-arm

$(ARM_ROOT)/usr:
	scripts/arm-sysroot $(ARM_ROOT) $(PG_MAJOR)

unit-arm: $(ARM_ROOT)/usr
	@scripts/install-packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
	@$(QUIET_MAKE) -k -O run-unit VARIANT=arm CC=aarch64-linux-gnu-gcc \
		CFLAGS=-Wall\ -fwrapv\ -fno-strict-aliasing includedir_server=$(ARM_ROOT)$(includedir_server) \
		PROGRAM_PATHS='$(addprefix -L,$(ARM_LIBDIRS)) -Wl,-rpath,$(ARM_LIBRARY_PATH),--disable-new-dtags' \
		EMULATOR='qemu-aarch64 -L /usr/aarch64-linux-gnu'
