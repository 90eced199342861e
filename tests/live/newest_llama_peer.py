"""engine_peer.py for the llama.cpp of llama-cpp-python 0.3.38.

newest_llama_peer.py LIBLLAMA [GGUF] <TRIALS
"""

import sys

from engine_peer import LlamaCpp, Trial


class NewestLlamaCpp(LlamaCpp):
    """What has changed since b9222 in llama.h and in common/sampling.cpp."""

    def stages(self, trial):
        stages = super().stages(trial)
        name, *rest = stages["penalties"]
        stages["penalties"] = name, trial.rows.shape[1], *rest
        name, vocab, _context, *strengths, _window, breakers, count = stages["dry"]
        window = trial.get("dry-penalty-last-n", 64)
        stages["dry"] = name, vocab, *strengths, window, breakers, count
        return stages

    def chain(self, trial):
        *stages, ending = super().chain(trial)
        greedy = stages[-1][:3] in (("temp_ext", 0, 0), ("top_k", 1))
        return [*stages, ("greedy",) if greedy and ending[0] == "dist" else ending]


if __name__ == "__main__":
    engine = NewestLlamaCpp(*sys.argv[1:])
    for line in sys.stdin:
        print(*engine(Trial(line)))
