# `make fuzz` runs each target for FUZZ_SECONDS, on a corpus that grows in $(FUZZ).
# `make fuzz-smoke` is short and repeatable. Both need clang; `make fuzz-text` runs one target.
FUZZ         = $(BUILD)/fuzz
FUZZ_CC      = clang
FUZZ_SECONDS = 600
FUZZ_RUNS    = 4000
FUZZ_CFLAGS  = -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all

FUZZ_FORMATS_native   = native headerless
FUZZ_FORMATS_zstd     = zstd
FUZZ_FORMATS_text     = text
FUZZ_FORMATS_arrays   = npy safetensors
FUZZ_FORMATS_llama    = llama-debug llama-results llama-perplexity
FUZZ_FORMATS_logprobs = top-logprobs
FUZZ_TARGETS = native zstd text arrays llama logprobs ids vocab config

# The readers are instrumented. The rest of the library is only needed to link them.
FUZZ_OBJECTS = $(patsubst %.c,$(FUZZ)/%.o,$(filter src/lib/base.c src/dump/% src/input/%,$(SOURCES)))
FUZZ_INPUTS  = tests/fuzz/fuzz.h $(FUZZ_OBJECTS) $(BUILD)/libcore.a
FUZZ_LINK    = $(FUZZ_CC) $(REQUIRED) $(FUZZ_CFLAGS) -fsanitize=fuzzer -o $@ $(filter-out %.h,$^) \
               $(LDLIBS)
# A zstd frame may ask for a window of 2 GiB, which is never touched.
FUZZ_OPTIONS = -dict=tests/fuzz/words.dict -max_len=12000 -timeout=60 -malloc_limit_mb=2200 \
               -rss_limit_mb=4000 -print_final_stats=1 -artifact_prefix=$(FUZZ)/$*-

# fuzz_run(ARGUMENTS) keeps the log in a file, and shows its end.
fuzz_run = $< $(FUZZ_OPTIONS) $(1) $(FUZZ)/seeds/$* 2>$(FUZZ)/$*.log \
           && echo "$*: $$(grep '^Done' $(FUZZ)/$*.log)" || { tail -n 60 $(FUZZ)/$*.log; false; }

$(FUZZ)/src/%.o: src/%.c
	@mkdir -p $(@D)
	$(FUZZ_CC) $(REQUIRED) $(FUZZ_CFLAGS) -fsanitize=fuzzer-no-link -MMD -MP -c -o $@ $<

$(patsubst %,$(FUZZ)/%.fuzzer,ids vocab config): $(FUZZ)/%.fuzzer: tests/fuzz/%.c $(FUZZ_INPUTS)
	$(FUZZ_LINK)

$(FUZZ)/%.fuzzer: tests/fuzz/rows.c $(FUZZ_INPUTS)
	$(FUZZ_LINK) -DFORMATS='"$(FUZZ_FORMATS_$*)"'

$(FUZZ)/seeds: tests/fuzz/seeds.sh $(wildcard tests/dumps/*) | $(BUILD)/sample
	rm -rf $@ && tests/fuzz/seeds.sh $(BUILD)/sample $@

$(FUZZ_TARGETS:%=fuzz-%): fuzz-%: $(FUZZ)/%.fuzzer $(FUZZ)/seeds
	@mkdir -p $(FUZZ)/corpus/$*
	@$(call fuzz_run,-max_total_time=$(FUZZ_SECONDS) $(FUZZ)/corpus/$*)

# Compared values include addresses, which differ from run to run.
$(FUZZ_TARGETS:%=fuzz-smoke-%): fuzz-smoke-%: $(FUZZ)/%.fuzzer $(FUZZ)/seeds
	@rm -rf $(FUZZ)/smoke/$* && mkdir -p $(FUZZ)/smoke/$*
	@$(call fuzz_run,-seed=1 -reload=0 -use_cmp=0 -runs=$(FUZZ_RUNS) $(FUZZ)/smoke/$*)

fuzz: $(FUZZ_TARGETS:%=fuzz-%)
fuzz-smoke: $(FUZZ_TARGETS:%=fuzz-smoke-%)

.PHONY: fuzz fuzz-smoke $(FUZZ_TARGETS:%=fuzz-%) $(FUZZ_TARGETS:%=fuzz-smoke-%)

-include $(wildcard $(FUZZ_OBJECTS:.o=.d))
