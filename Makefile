# make [all|demo|runner|amalgamation|pages|install|uninstall|dist|clean]
# The other targets are in four fragments:
#   src/preload/preload.mk   the library that `sample wrap` preloads, which is part of `all`
#   tests/tests.mk           test and test-simde, and the programs that the tests run
#   tests/fuzz/fuzz.mk       fuzz and fuzz-smoke
#   scripts/bench/bench.mk   bench

# macOS has a `sample` of its own: `make install NAME=logit-sample` gives ours another name.
NAME    = sample
VERSION = 2.0.0
PREFIX  = /usr/local
BUILD   = build

BINDIR  = $(PREFIX)/bin
DATADIR = $(PREFIX)/share
MANDIR  = $(DATADIR)/man
LIBDIR  = $(PREFIX)/lib
INCLUDEDIR = $(PREFIX)/include

CFLAGS  = -O2 -g

# Where scripts/install_peers.sh puts llama.cpp and Python, for the live tests and the benchmark.
DEPS = $(or $(SAMPLE_DEPS),$(HOME)/.cache/sample)

# Without pkg-config, cJSON and zstd must be where the compiler looks by itself.
PKG_CONFIG ?= pkg-config
INCLUDES := $(shell $(PKG_CONFIG) --cflags libcjson libzstd 2>/dev/null)
LDLIBS   := $(shell $(PKG_CONFIG) --libs libcjson libzstd 2>/dev/null || echo -lcjson -lzstd) -lm

# LDFLAGS=-static is only for programs.
SHARED_LDFLAGS = $(filter-out -static,$(LDFLAGS))

WARNINGS = -Wall -Wextra -Wpedantic -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
# Tokens depend on rounding, so the compiler may never fuse a multiply and an add by itself.
REQUIRED = -std=c11 -D_GNU_SOURCE -DVERSION='"$(VERSION)"' -Isrc $(INCLUDES) \
           -ffp-contract=off -fno-math-errno -fPIC -fvisibility=hidden -pthread $(WARNINGS)

CLANG   := $(findstring clang,$(shell $(CC) --version))
gcc_only = $(if $(CLANG),,$(1))

# gcc 12 can give one stack slot to two arrays of inlined code while both are live.
OWN_SLOTS = $(call gcc_only,-fstack-reuse=none)

# Only these objects are built for an instruction set; dispatch.c asks the CPU before using one.
MACHINE := $(shell $(CC) -dumpmachine)
KERNELS  = src/lib/kernel/avx2.c src/lib/kernel/avx512.c src/lib/kernel/neon.c
NATIVE   = $(if $(filter x86_64%,$(MACHINE)),%/avx2.c %/avx512.c) \
           $(if $(filter aarch64% arm64%,$(MACHINE)),%/neon.c)
ISA_avx2   = -mavx2 -mfma -mf16c -mbmi -mbmi2 -mpopcnt $(INTERLEAVE)
ISA_avx512 = $(ISA_avx2) -mavx512f -mavx512bw -mavx512dq -mavx512vl

# Unlike clang, gcc for x86 leaves the long chains of an exponential one after another.
INTERLEAVE = $(call gcc_only,-fschedule-insns -fsched-pressure)

SOURCES := $(filter-out $(KERNELS) src/python/% src/preload/%,$(wildcard src/*/*.c src/*/*/*.c)) \
           $(filter $(NATIVE),$(wildcard $(KERNELS)))
objects  = $(patsubst %.c,$(BUILD)/%.o,$(filter $(1),$(SOURCES)))
CORE     = $(call objects,src/lib/%)

# The number changes only if sample.h breaks its promise.
MACOS   := $(findstring darwin,$(MACHINE))$(findstring macos,$(MACHINE))
SONAME   = $(if $(MACOS),libsample.1.dylib,libsample.so.1)
LINKNAME = $(if $(MACOS),libsample.dylib,libsample.so)
OBJCOPY  = objcopy
comma   := ,

all: $(BUILD)/sample $(BUILD)/libsample.a $(BUILD)/$(SONAME)

$(BUILD)/$(SONAME): $(CORE)
	$(CC) $(CFLAGS) $(SHARED_LDFLAGS) -shared -o $@ $^ -lm \
	    -Wl,$(if $(MACOS),-install_name$(comma)$(LIBDIR)/,-soname$(comma))$(SONAME)

# One object, in which every name but the public ones is local. Apple's linker sees to that itself.
$(BUILD)/libsample.a: $(CORE)
	$(CC) -r -nostdlib -o $(BUILD)/libsample.o $^
	$(if $(MACOS),,$(OBJCOPY) --localize-hidden $(BUILD)/libsample.o)
	rm -f $@ && $(AR) rcs $@ $(BUILD)/libsample.o

LINK = $(CC) $(CFLAGS) $(LDFLAGS) -pthread -o $@ $^

$(BUILD)/sample: $(call objects,%)
	$(LINK) $(LDLIBS)

# For tools that call the program's functions. `q` keeps objects of one name from different folders.
$(BUILD)/libprogram.a: $(call objects,%) $(BUILD)/src/preload/shared.o
	rm -f $@ && $(AR) qcs $@ $^

$(BUILD)/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(REQUIRED) $(OWN_SLOTS) $(ISA_$(*F)) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

# `make runner` builds the libllama runner. LLAMA_PREFIX holds include/llama.h and lib/libllama.so.
LLAMA_PLACES  = $(shell $(PKG_CONFIG) --variable=prefix llama 2>/dev/null) $(CONDA_PREFIX) \
                $(PREFIX) /usr/local /usr /opt/homebrew
LLAMA_FOUND   = $(patsubst %/include/llama.h,%,$(wildcard $(LLAMA_PLACES:=/include/llama.h)))
LLAMA_PREFIX ?= $(firstword $(if $(wildcard $(DEPS)/conda/include/llama.h),$(DEPS)/conda) $(LLAMA_FOUND))

LINK_LLAMA = $(CC) -std=c11 -D_GNU_SOURCE $(WARNINGS) -isystem $(LLAMA_PREFIX)/include $(CPPFLAGS) \
             $(CFLAGS) $(LDFLAGS) -o $@ $< -L$(LLAMA_PREFIX)/lib \
             -Wl,-rpath,$(abspath $(LLAMA_PREFIX))/lib -lllama

runner: $(BUILD)/run_llama

$(BUILD)/run_llama: scripts/run_llama.c
	@[ -e "$(LLAMA_PREFIX)/include/llama.h" ] || { echo "no llama.h: set LLAMA_PREFIX" >&2 && false; }
	@mkdir -p $(@D)
	$(LINK_LLAMA) -lggml-base $(INCLUDES) $(LDLIBS)

amalgamation:
	@mkdir -p $(BUILD)/amalgamation
	python3 scripts/amalgamate.py $(VERSION) >$(BUILD)/amalgamation/sample.c
	cp src/sample.h $(BUILD)/amalgamation

# man/ is committed, so that a build needs no converter.
pages:
	$(foreach p,$(wildcard docs/*.[1357].md),scripts/page.sh $p >man/$(notdir $(p:.md=))$(newline))

# Fails if the command cannot be linked here. pip asks this.
has-libraries:
	@mkdir -p $(BUILD)
	printf '#include <%s>\n' cjson/cJSON.h zstd.h | $(CC) $(INCLUDES) $(CPPFLAGS) $(SHARED_LDFLAGS) \
	    -shared -o $(BUILD)/has-libraries -x c - $(LDLIBS)

demo: all
	$(BUILD)/sample --replay --vocab data/gpt2-vocab.json data/gpt2.logits.zst

# Where each file goes. Pages that are named after the program follow NAME.
PROGRAM  = $(DESTDIR)$(BINDIR)/$(NAME)
SHARED   = $(DESTDIR)$(DATADIR)/$(NAME)
PAGES    = $(wildcard man/*.[1357])
page_dir = $(DESTDIR)$(MANDIR)/man$(subst .,,$(suffix $(1)))
page     = $(call page_dir,$(1))/$(patsubst sample%,$(NAME)%,$(notdir $(1)))
FOR_bash = $(DESTDIR)$(DATADIR)/bash-completion/completions/$(NAME)
FOR_zsh  = $(DESTDIR)$(DATADIR)/zsh/site-functions/_$(NAME)
FOR_fish = $(DESTDIR)$(DATADIR)/fish/vendor_completions.d/$(NAME).fish
LIBS     = $(DESTDIR)$(LIBDIR)
OWN_LIBS = $(DESTDIR)$(BINDIR)/../lib/$(NAME)
HEADER   = $(DESTDIR)$(INCLUDEDIR)/sample.h
CMAKE    = sample-config.cmake sample-config-version.cmake
SHELLS   = bash zsh fish
SCRIPTS  = scripts/run_transformers.py scripts/dump_logits.py scripts/model_rows.py \
           scripts/run_llama.c scripts/grade.py

define newline


endef

install: install-command install-library

install-library: all
	install -d "$(DESTDIR)$(INCLUDEDIR)" "$(LIBS)/pkgconfig" "$(LIBS)/cmake/sample"
	install -m 644 src/sample.h "$(HEADER)"
	install -m 644 $(BUILD)/libsample.a "$(LIBS)"
	install -m 755 $(BUILD)/$(SONAME) "$(LIBS)"
	ln -sf $(SONAME) "$(LIBS)/$(LINKNAME)"
	printf '%s\n' 'libdir=$(LIBDIR)' 'includedir=$(INCLUDEDIR)' '' 'Name: sample' \
	    'Description: Turns language-model logits into tokens' 'Version: $(VERSION)' \
	    'Cflags: -I"$${includedir}"' 'Libs: -L"$${libdir}" -lsample' 'Libs.private: -lm' \
	    >"$(LIBS)/pkgconfig/sample.pc"
	$(foreach f,$(CMAKE),sed 's|@VERSION@|$(VERSION)|; s|@SONAME@|$(SONAME)|; s|@INCLUDEDIR@|$(INCLUDEDIR)|' \
	    scripts/$f >"$(LIBS)/cmake/sample/$f"$(newline))

install-command: all
	install -d "$(DESTDIR)$(BINDIR)" "$(SHARED)/data" "$(SHARED)/scripts"
	install -m 755 $(BUILD)/sample "$(PROGRAM)"
	install -m 644 data/* "$(SHARED)/data"
	install -m 755 $(filter %.py,$(SCRIPTS)) "$(SHARED)/scripts"
	install -m 644 $(filter %.c,$(SCRIPTS)) "$(SHARED)/scripts"
	if [ -e "$(LLAMA_PREFIX)/include/llama.h" ] && $(MAKE) --no-print-directory runner; then \
	    install -d "$(OWN_LIBS)" && install -m 755 $(BUILD)/run_llama "$(OWN_LIBS)"; \
	else echo "run_llama is not installed: for GGUFs, set LLAMA_PREFIX to llama.cpp b9222 or later"; fi
	$(foreach p,$(PAGES),install -d "$(call page_dir,$p)" && install -m 644 $p "$(call page,$p)"$(newline))
	$(foreach s,$(SHELLS),install -d "$$(dirname "$(FOR_$s)")" && "$(PROGRAM)" --completions $s >"$(FOR_$s)"$(newline))

uninstall:
	rm -f "$(HEADER)" $(foreach f,libsample.a $(SONAME) $(LINKNAME) pkgconfig/sample.pc,"$(LIBS)/$f")
	rm -rf "$(LIBS)/cmake/sample"
	rm -f "$(PROGRAM)" $(foreach p,$(PAGES),"$(call page,$p)") $(foreach s,$(SHELLS),"$(FOR_$s)")
	rm -f $(foreach f,$(wildcard data/*) $(SCRIPTS),"$(SHARED)/$f")
	rm -f "$(OWN_LIBS)/run_llama" "$(OWN_LIBS)/$(PRELOAD)"
	[ ! -d "$(OWN_LIBS)" ] || rmdir "$(OWN_LIBS)"
	[ ! -d "$(SHARED)" ] || rmdir "$(SHARED)/data" "$(SHARED)/scripts" "$(SHARED)"

TARBALL = sample-$(VERSION).tar.gz

dist:
	tar -czf $(TARBALL) --transform 's,^,sample-$(VERSION)/,S' --sort=name --owner=0 --group=0 \
	    --exclude=__pycache__ --exclude='*.egg-info' Makefile README.md CHANGELOG.md LICENSE src \
	    docs man tests data scripts .ci .clang-format .clang-tidy .gitignore pyproject.toml

clean:
	rm -rf $(BUILD)

.PHONY: all runner amalgamation pages has-libraries demo install install-command install-library uninstall dist clean
.SECONDARY:

include src/preload/preload.mk tests/tests.mk tests/fuzz/fuzz.mk scripts/bench/bench.mk
-include $(wildcard $(BUILD)/*/*.d $(BUILD)/*/*/*.d $(BUILD)/*/*/*/*.d)
