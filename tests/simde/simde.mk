# `make test-simde` tests the AVX-512 kernel on any CPU with AVX2: SIMDe (Debian's libsimde-dev)
# emulates its intrinsics. The sources are those of the ordinary build.
SIMDE       = $(BUILD)/simde
SIMDE_TESTS = tests/lib/kernels.bats tests/lib/properties.bats tests/frozen.bats tests/sweep/tokens.bats

simde:
	$(MAKE) BUILD=$(SIMDE) all harnesses \
	    ISA_avx512='$(ISA_avx2) -Wno-psabi $(call gcc_only,-Wno-maybe-uninitialized) \
	                -include tests/simde/intrinsics.h' \
	    ISA_dispatch='-include tests/simde/cpu.h'

test-simde: simde
	REQUIRED_KERNEL=avx512 BUILD=$(abspath $(SIMDE)) bats $(SIMDE_TESTS)

.PHONY: simde test-simde
