# The mock of llama.cpp for tests/wrap/wrap.bats: a program with its library, and one with it built in.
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
