# macOS has a `sample` of its own: `make install NAME=logit-sample` gives ours another name.
NAME    = sample
VERSION = 1.0.0
PREFIX  = /usr/local
BUILD   = build

CFLAGS  = -O2 -g
LDLIBS  = -lcjson -lzstd -lm

WARNINGS = -Wall -Wextra -Wpedantic -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
# Tokens depend on rounding, so the compiler may never fuse a multiply and an add by itself.
REQUIRED = -std=c11 -D_GNU_SOURCE -DVERSION='"$(VERSION)"' -Isrc -ffp-contract=off \
           -fno-math-errno -pthread $(WARNINGS)

# Only these objects are built for an instruction set; dispatch.c asks the CPU before using one.
MACHINE := $(shell $(CC) -dumpmachine)
KERNELS  = src/kernel/avx2.c src/kernel/avx512.c src/kernel/neon.c
NATIVE   = $(if $(filter x86_64%,$(MACHINE)),%/avx2.c %/avx512.c) \
           $(if $(filter aarch64% arm64%,$(MACHINE)),%/neon.c)
ISA_avx2   = -mavx2 -mfma -mf16c -mbmi -mbmi2 -mpopcnt
ISA_avx512 = $(ISA_avx2) -mavx512f -mavx512bw -mavx512dq -mavx512vl

SOURCES := $(filter-out $(KERNELS),$(wildcard src/*/*.c src/*/*/*.c)) \
           $(filter $(NATIVE),$(wildcard $(KERNELS)))
objects  = $(patsubst %.c,$(BUILD)/%.o,$(filter $(1),$(SOURCES)))
CORE     = $(call objects,src/base/% src/kernel/% src/sampler/% src/engine/%)
OBJECTS  = $(call objects,%)

HARNESSES = $(patsubst tests/harness/%.c,$(BUILD)/harness/%,$(wildcard tests/harness/*.c))

all: $(BUILD)/sample

$(BUILD)/sample: $(BUILD)/src/main.o $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -pthread -o $@ $^ $(LDLIBS)

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(REQUIRED) $(ISA_$(*F)) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

# The samplers need only libc, so their harnesses cross-build without cJSON and zstd.
$(BUILD)/libcore.a: $(CORE)
	rm -f $@ && $(AR) rcs $@ $^

$(BUILD)/harness/%: $(BUILD)/tests/harness/%.o $(BUILD)/libcore.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -pthread -o $@ $^ -lm

harnesses: $(HARNESSES)

test: all harnesses
	BUILD=$(abspath $(BUILD)) bats tests

clean:
	rm -rf $(BUILD)

.PHONY: all harnesses test clean
.SECONDARY:

-include $(wildcard tests/*/*.mk scripts/*/*.mk)
-include $(wildcard $(BUILD)/*/*.d $(BUILD)/*/*/*.d $(BUILD)/*/*/*/*.d)
