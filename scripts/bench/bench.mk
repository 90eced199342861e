# `make bench` needs x86-64 with AVX2, g++, and what scripts/install_peers.sh puts in DEPS.
DEPS = $(or $(SAMPLE_DEPS),$(HOME)/.cache/sample)
PEER_FLAGS = -isystem $(DEPS)/conda/include
TIMER = $(patsubst %,$(BUILD)/scripts/bench/%.o,timer rows floor llama_peer highway_peer mask_peer)

$(TIMER): CPPFLAGS += $(PEER_FLAGS)

$(BUILD)/%.o: %.cc
	@mkdir -p $(@D)
	$(CXX) -std=c++17 -Isrc -Wall -Wextra $(CPPFLAGS) $(CFLAGS) -O3 -MMD -MP -c -o $@ $<

$(BUILD)/timer: $(TIMER) $(OBJECTS)
	$(CXX) $(CFLAGS) $(LDFLAGS) -pthread -o $@ $^ $(LDLIBS) -L$(DEPS)/conda/lib \
	    -Wl,-rpath,$(DEPS)/conda/lib -Wl,--allow-shlib-undefined -lllama -lhwy_contrib -lhwy

$(BUILD)/client.so: $(BUILD)/scripts/bench/client.o $(BUILD)/libsample.a
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -o $@ $^ -lm

bench: $(BUILD)/sample $(BUILD)/timer $(BUILD)/client.so
	$(DEPS)/venv/bin/python scripts/bench/run.py --build $(BUILD) $(BENCH)

.PHONY: bench
