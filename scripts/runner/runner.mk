# `make runner` builds the libllama runner. LLAMA_PREFIX holds include/llama.h and lib/libllama.so.
LLAMA_PREFIX ?= $(or $(SAMPLE_DEPS),$(HOME)/.cache/sample)/conda

LINK_LLAMA = $(CC) -std=c11 -D_GNU_SOURCE $(WARNINGS) -isystem $(LLAMA_PREFIX)/include $(CPPFLAGS) \
             $(CFLAGS) $(LDFLAGS) -o $@ $< -L$(LLAMA_PREFIX)/lib \
             -Wl,-rpath,$(abspath $(LLAMA_PREFIX))/lib -lllama

runner: $(BUILD)/run_llama

$(BUILD)/run_llama: scripts/run_llama.c
	@mkdir -p $(@D)
	$(LINK_LLAMA) -lggml-base -lcjson

.PHONY: runner
