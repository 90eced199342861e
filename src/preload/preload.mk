# The library that `sample wrap` preloads. It needs only libc and libm.
PRELOAD = libsample-wrap.so

# A sanitizer's runtime must be loaded first, so a preloaded library cannot have one.
SANITIZERS    = $(filter -fsanitize% -fno-sanitize%,$(CFLAGS) $(LDFLAGS))
PLAIN_FLAGS   = $(filter-out $(SANITIZERS),$(CFLAGS) $(SHARED_LDFLAGS))
PRELOAD_BUILD = $(BUILD)$(if $(SANITIZERS),/plain)
PRELOAD_OBJECTS = $(patsubst %.c,$(PRELOAD_BUILD)/%.o,$(wildcard src/preload/*.c src/dump/*.c)) \
                  $(CORE:$(BUILD)/%=$(PRELOAD_BUILD)/%)

$(PRELOAD_BUILD)/src/preload/%.o: REQUIRED += -fexceptions
$(PRELOAD_BUILD)/src/preload/symbols.o: override CFLAGS += -O2 -foptimize-sibling-calls

$(BUILD)/sample: $(BUILD)/src/preload/shared.o

$(BUILD)/plain/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(REQUIRED) $(OWN_SLOTS) $(ISA_$(*F)) $(CPPFLAGS) $(filter-out $(SANITIZERS),$(CFLAGS)) \
	    -MMD -MP -c -o $@ $<

$(BUILD)/$(PRELOAD): $(PRELOAD_OBJECTS) src/preload/exports.map
	$(CC) $(PLAIN_FLAGS) -shared -pthread -o $@ $(PRELOAD_OBJECTS) -ldl -lm \
	    -Wl,-z,defs,-Bsymbolic,--version-script=src/preload/exports.map

install-preload: all
	install -d "$(DESTDIR)$(BINDIR)" "$(OWN_LIBS)"
	install -m 755 $(BUILD)/$(PRELOAD) "$(OWN_LIBS)"

ifeq ($(MACOS),)
all: $(BUILD)/$(PRELOAD)
install-command: install-preload
endif

.PHONY: install-preload
