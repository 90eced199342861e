# What tests/live/vocab.bats compares: our vocabulary readers, and libllama's.
vocab-tools: $(BUILD)/vocab/decode $(BUILD)/vocab/llama_pieces

$(BUILD)/vocab/decode: $(BUILD)/tests/vocab/decode.o $(READERS) $(call objects,src/cli/print.c)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -pthread -o $@ $^ $(LDLIBS)

$(BUILD)/vocab/llama_pieces: tests/vocab/llama_pieces.c
	@mkdir -p $(@D)
	$(LINK_LLAMA)

.PHONY: vocab-tools
