# `make bench` needs x86-64 with AVX2, g++, and what scripts/install_peers.sh puts in DEPS.
PEER_FLAGS = -isystem $(DEPS)/conda/include
TIMER = $(patsubst %,$(BUILD)/scripts/bench/%.o,timer rows floor llama_peer highway_peer our_peer)

$(TIMER): CPPFLAGS += $(PEER_FLAGS)

$(BUILD)/%.o: %.cc
	@mkdir -p $(@D)
	$(CXX) -std=c++17 -Isrc -Wall -Wextra $(CPPFLAGS) $(CFLAGS) -O3 -MMD -MP -c -o $@ $<

$(BUILD)/timer: $(TIMER) $(BUILD)/libprogram.a
	$(CXX) $(CFLAGS) $(LDFLAGS) -pthread -o $@ $^ $(LDLIBS) -L$(DEPS)/conda/lib \
	    -Wl,-rpath,$(DEPS)/conda/lib -Wl,--allow-shlib-undefined -lllama -lhwy_contrib -lhwy

# The same beside the newest llama.cpp. Its sampler is built as for a release, and for this CPU.
NEWEST = $(DEPS)/llama-newest

$(BUILD)/newest/sampler.o: $(NEWEST)/source/llama-sampler.cpp
	@mkdir -p $(@D)
	$(CXX) -std=c++17 -O3 -DNDEBUG -march=native -w -I$(NEWEST)/include -c -o $@ $<

$(BUILD)/newest/llama_peer.o: scripts/bench/llama_peer.c
	@mkdir -p $(@D)
	$(CC) $(REQUIRED) $(CFLAGS) -O3 -march=native -DNEWEST_LLAMA -isystem $(NEWEST)/include \
	    -MMD -MP -c -o $@ $<

$(BUILD)/timer-newest: $(filter-out %/llama_peer.o,$(TIMER)) \
                       $(BUILD)/newest/llama_peer.o $(BUILD)/newest/sampler.o $(BUILD)/libprogram.a
	$(CXX) $(CFLAGS) $(LDFLAGS) -pthread -o $@ $^ $(LDLIBS) -L$(NEWEST)/lib -L$(DEPS)/conda/lib \
	    -Wl,-rpath,$(NEWEST)/lib:$(DEPS)/conda/lib -Wl,--allow-shlib-undefined \
	    -lllama -lggml -lggml-base -lhwy_contrib -lhwy

# And beside exllamav2's sampler, which is compiled from its package with the flags that it uses.
EXLLAMA = $(DEPS)/exllamav2-0.3.2

$(EXLLAMA):
	$(DEPS)/venv/bin/pip install -q --no-deps --target $@ exllamav2==0.3.2

$(BUILD)/exllama/%.o: | $(EXLLAMA)
	@mkdir -p $(@D)
	$(CXX) -std=c++17 -Ofast -march=native -w -c -o $@ $(EXLLAMA)/exllamav2/exllamav2_ext/cpp/$*.cpp

$(BUILD)/timer-exllama: $(filter-out %/llama_peer.o,$(TIMER)) $(BUILD)/scripts/bench/exllama_peer.o \
                        $(patsubst %,$(BUILD)/exllama/%.o,sampling sampling_avx2 profiling) \
                        $(BUILD)/libprogram.a
	$(CXX) $(CFLAGS) $(LDFLAGS) -pthread -o $@ $^ $(LDLIBS) -L$(DEPS)/conda/lib \
	    -Wl,-rpath,$(DEPS)/conda/lib -Wl,--allow-shlib-undefined -lhwy_contrib -lhwy

$(BUILD)/client.so: $(BUILD)/scripts/bench/client.o $(BUILD)/libsample.a
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -o $@ $^ -lm

bench: all runner $(BUILD)/timer $(BUILD)/timer-newest $(BUILD)/timer-exllama $(BUILD)/client.so
	$(DEPS)/venv/bin/pip install -q -r scripts/bench/requirements.txt
	$(DEPS)/venv/bin/python scripts/bench/run.py --build $(BUILD) $(if $(DUMP),--dump "$(DUMP)") $(BENCH)

.PHONY: bench
