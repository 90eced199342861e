# The programs of tests/lib/api.bats.
LIBRARY_TESTS = $(patsubst tests/%.c,$(BUILD)/%,$(wildcard tests/library/*.c))

harnesses library-tests: $(LIBRARY_TESTS)

$(BUILD)/library/%: $(BUILD)/tests/library/%.o $(BUILD)/libcore.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -pthread -o $@ $^ -lm

.PHONY: library-tests
