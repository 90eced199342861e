# `make test` runs TESTS. The live tests need engines and models, so they are left to .ci/run.
TESTS = $(filter-out tests/live/%,$(wildcard tests/*.bats tests/*/*.bats))

test: all harnesses
	BUILD=$(abspath $(BUILD)) bats $(TESTS)

# Programs that test the library: from inside in tests/harness, and as a client in tests/library.
HARNESSES     = $(patsubst tests/%.c,$(BUILD)/%,$(wildcard tests/harness/*.c))
LIBRARY_TESTS = $(patsubst tests/%.c,$(BUILD)/%,$(wildcard tests/library/*.c))

harnesses: core-harnesses library-tests $(BUILD)/input/sequences
core-harnesses: $(HARNESSES)
library-tests: $(LIBRARY_TESTS)

$(HARNESSES) $(LIBRARY_TESTS): $(BUILD)/%: $(BUILD)/tests/%.o $(BUILD)/libcore.a
	@mkdir -p $(@D)
	$(LINK) -lm

# The samplers need only libc, so their harnesses cross-build without cJSON and zstd.
$(BUILD)/libcore.a: $(CORE) $(call objects,src/sweep/grid.c)
	rm -f $@ && $(AR) rcs $@ $^

# Programs that test the readers from inside.
$(BUILD)/input/sequences $(BUILD)/vocab/decode: $(BUILD)/%: $(BUILD)/tests/%.o $(BUILD)/libprogram.a
	@mkdir -p $(@D)
	$(LINK) $(LDLIBS)

# The mock of llama.cpp for tests/wrap: a program with its library, and one with it built in.
MOCK_LLAMA = tests/wrap/mock_llama.c src/lib/engines/arithmetic.c
MOCK_CC    = $(CC) $(REQUIRED) $(CPPFLAGS) $(PLAIN_FLAGS)

ifeq ($(MACOS),)
harnesses: $(BUILD)/wrap/engine $(BUILD)/wrap/static-engine
endif

$(BUILD)/wrap/libllama.so: $(MOCK_LLAMA) tests/wrap/mock_llama.h src/preload/llama.h
	@mkdir -p $(@D)
	$(MOCK_CC) -shared -Wl,-soname,libllama.so -o $@ $(MOCK_LLAMA) -lm

$(BUILD)/wrap/engine: tests/wrap/engine.c $(BUILD)/wrap/libllama.so
	$(MOCK_CC) -rdynamic -Wl,-rpath,'$$ORIGIN' -o $@ $^

$(BUILD)/wrap/static-engine: tests/wrap/engine.c $(BUILD)/wrap/libllama.so
	$(MOCK_CC) -o $@ $< $(MOCK_LLAMA) -lm

# What tests/live/vocab.bats compares: our vocabulary readers, and libllama's.
vocab-tools: $(BUILD)/vocab/decode $(BUILD)/vocab/llama_pieces

$(BUILD)/vocab/llama_pieces: tests/vocab/llama_pieces.c
	@mkdir -p $(@D)
	$(LINK_LLAMA)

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

.PHONY: test harnesses core-harnesses library-tests vocab-tools simde test-simde
