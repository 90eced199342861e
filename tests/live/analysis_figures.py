"""analysis_figures.py WHAT DUMP CHAIN [OTHER]: the figures, against scipy's.

WHAT is a key of FIGURES. CHAIN is in the default order. OTHER is a second dump for diff and
details, and more flags for vs.
"""

import sys
from itertools import accumulate

import numpy as np
from analysis_rules import Ranked, read_dump, sample, steps_of
from scipy.optimize import brentq
from scipy.special import log_softmax, logsumexp, rel_entr, softmax
from scipy.stats import chi2, entropy


def agree(found, expected, path="report"):
    """Every figure in `expected`, to a relative 1e-9. Returns how many there were."""
    if isinstance(expected, dict):
        return sum(agree(found[key], value, f"{path}.{key}") for key, value in expected.items())
    if isinstance(expected, list):
        pairs = enumerate(zip(found, expected, strict=True))
        return sum(agree(*pair, f"{path}[{place}]") for place, pair in pairs)
    assert abs(found - expected) <= 1e-9 * abs(expected) + 1e-13, (path, found, expected)
    return 1


def stage_figures(flag, before, after, raw_p):
    figures = {
        "in": len(before.tokens),
        "out": len(after.tokens),
        "mass": raw_p[after.tokens].sum(),
        "entropy": entropy(after.p),
    }
    if figures["out"] < figures["in"]:
        limits, kept = before.limits(flag), np.isin(before.tokens, after.tokens)
        far = -before.logits
        if flag == "--typical":
            far = np.abs(before.logits - before.p @ before.logits)
        order = np.argsort(far, kind="stable")
        last, first = order[kept[order]][-1], order[~kept[order]][0]
        figures["gap"] = far[first] - far[last]
        for key, place in ("last_kept", last), ("first_dropped", first):
            figures[key] = {"token": before.tokens[place], "limit": limits[place]}
    return figures


def explain(rows, _, steps, found):
    for row, report in zip(rows, found, strict=True):
        raw_p, final_p = softmax(row.astype(np.float64)), np.zeros(len(row))
        states = list(accumulate(steps, lambda r, step: r.after([step]), initial=Ranked.of(row)))
        final_p[states[-1].tokens] = states[-1].p
        ranks = np.argsort(states[0].tokens) + 1
        listed = [token["token"] for token in report["top"]]
        assert set(states[0].tokens[:8]) | set(states[-1].tokens[:8]) <= set(listed)
        yield {
            "entropy": entropy(raw_p),
            "stages": [
                stage_figures(flag, states[i], states[i + 1], raw_p)
                for i, (flag, _) in enumerate(steps)
            ],
            "top": [{"rank": ranks[t], "raw_p": raw_p[t], "p": final_p[t]} for t in listed],
        }


def overlap(own, other):
    return max(0, min(own[1], other[1]) - max(own[0], other[0])) / (own[1] - own[0])


def scores_of(kept, last, token, recent, before):
    """Each test's score and mean, and the token's stretches."""
    p, place = kept.p, int(np.argmax(kept.tokens == token))
    starts = p[:place].sum(), p[kept.tokens < token].sum()
    by_rank, by_id = ((start, start + p[place]) for start in starts)
    from_end = p[place + 1 :].sum(), p[place:].sum()
    return (by_rank, by_id), {
        "top": (place == 0, p[0]),
        "rank": (np.mean(by_rank), 0.5),
        "tail": (overlap(from_end, (0, 0.02)), 0.02),
        "far_tail": (overlap(from_end, (0, 1e-4)), 1e-4),
        "rarity": (np.mean([overlap(from_end, (0, t)) / t for t in 0.1 ** np.arange(3, 11)]), 1),
        "last": (token == last, p[kept.tokens == last].sum()),
        "recent": (token in recent, p[np.isin(kept.tokens, recent)].sum()),
        "id": (np.mean(by_id), 0.5),
        "same_by_rank": (overlap(by_rank, before[0]), before[0][1] - before[0][0]),
        "same_by_id": (overlap(by_id, before[1]), before[1][1] - before[1][0]),
    }


TOP_K_RUNGS = np.array([1, 2, 3, 5, 10, 15, 20, 30, 40, 50, 64, 100])[:, None]
SHARE_RUNGS = np.array([50, 30, 20, 14, 10, 7, 5, 4, 3, 2, 1, 0.5])[:, None] / 100


def cut_payoffs(kept, temperature, token):
    """The likelihood ratio of each tighter cut. It is 1 if the cut falls after 128 tokens."""
    p, unheated = kept.p[:128], softmax(kept.logits * temperature)[:128]
    keeps = np.vstack(
        [
            np.arange(len(p)) < TOP_K_RUNGS,
            unheated >= SHARE_RUNGS * unheated[0],
            *(np.cumsum(q) - q < 1 - SHARE_RUNGS for q in (p, unheated)),
        ]
    )
    keeps |= np.diff(kept.logits[:128], prepend=np.nan) == 0
    keeps = np.logical_and.accumulate(keeps, axis=1)
    return np.where(keeps[:, -1], 1, keeps @ (kept.tokens[:128] == token) / (keeps @ p))


def p_values(scores, payoffs):
    odds = np.exp([sign * 2.0**power for power in range(-4, 3) for sign in (1, -1)])
    wealth = np.cumprod(payoffs, axis=0).mean(axis=1)
    # No token is in doubt here, so the test "outside" keeps its wealth of 1.
    tests, total = {"cut": {"p": 1 / max(1, wealth.max())}}, (wealth + 1) / 20
    for name in scores[0].keys() - {"rarity"}:
        seen, mean = np.array([row[name] for row in scores], float).T[:, :, None]
        wealth = np.cumprod((1 + (odds - 1) * seen) / (1 + (odds - 1) * mean), axis=0).mean(axis=1)
        if name == "last":
            wealth = 0.2 * wealth + 0.8 * np.cumprod((1 - seen) / (1 - mean))
        if name == "far_tail":
            bets = 0.25 / np.arange(1, len(scores) + 1)
            wealth = np.cumprod(1 - bets + bets * [row["rarity"][0] for row in scores])
        total = total + wealth * (1 / 2 if name == "last" else 1 / 20)
        tests[name] = {"seen": seen.sum(), "expected": mean.sum(), "p": 1 / max(1, wealth.max())}
    return {"tests": tests, "p": 1 / max(1, total.max()), "log10_p": -np.log10(max(1, total.max()))}


def check(rows, tokens, steps, _):
    scores, recent, before, impossible = [], [], ((0, 0), (0, 0)), 0
    payoffs, temperature = [], float(dict(steps)["--temp"])
    for number, (row, token) in enumerate(zip(rows, tokens, strict=False)):
        states = list(accumulate(steps, lambda r, step: r.after([step]), initial=Ranked.of(row)))
        reached = sum(token in state.tokens for state in states)
        if reached < len(states):
            state = states[reached - 1]
            limit = state.limits(steps[reached - 1][0])[state.tokens == token][0]
            yield {"row": number, "token": token, "limit": limit}
            impossible += 1
            continue
        if len(states[-1].tokens) > 1:
            flags = [flag for flag, _ in steps]
            cut = states[flags.index("--top-p") + 1 if "--top-p" in flags else -1].tokens
            last = cut[-1] if len(cut) <= 1024 else -1
            before, row_scores = scores_of(states[-1], last, token, recent, before)
            scores.append(row_scores)
            payoffs.append(cut_payoffs(states[-1], temperature, token))
        recent = ([token] + [other for other in recent if other != token])[:64]
    yield {"impossible": impossible, "tested": len(scores)} | p_values(scores, payoffs)


def temperature_of(heads):
    """The likeliest, and its interval, from pairs of depths and the place of the token."""

    def slope(t):
        return sum(depths[place] - softmax(depths / t) @ depths for depths, place in heads)

    def likelihood(t):
        return sum(depths[place] / t - logsumexp(depths / t) for depths, place in heads)

    best = brentq(slope, 0.05, 10, xtol=1e-14)
    level = likelihood(best) - chi2.ppf(0.95, 1) / 2
    return best, lambda end: brentq(lambda t: likelihood(t) - level, best, end, xtol=1e-14)


def shares_before(p, places):
    """For each place: the mass before it, over that of the first 1 to 128 and of the row."""
    sums = np.cumsum(p)
    return (sums - p)[places] / np.append(sums[:128], 1)[:, None]


def infer(rows, tokens, *_):
    heads, reaches, guess = [], {}, None
    limits = {"top_k": [], "top_p": [], "min_p": []}
    for number, (row, token) in enumerate(zip(rows, tokens, strict=False)):
        if number >= 32 and number & (number - 1) == 0:
            guess, reaches["heated"] = temperature_of(heads)[0], 0
        ranked = Ranked.of(row)
        place, depths = int(np.argmax(ranked.tokens == token)), ranked.logits - ranked.logits[0]
        places = np.append(np.arange(128), place)
        measures = {"order": np.array([places + 1, -depths[places]])}
        for name, heat in ("unheated", 1), ("heated", guess):
            if heat:
                measures[name] = shares_before(softmax(depths / heat), places)
        count = 128
        for name, measure in measures.items():
            count = min(count, (measure[:, :-1] <= reaches.get(name, 0)).all(axis=0).sum())
            reaches[name] = np.maximum(reaches.get(name, 0), measure[:, -1:])
        if place < count and count > 1:
            heads.append((depths[:count], place))
        for stage, values in limits.items():
            values.append(ranked.limits("--" + stage.replace("_", "-"))[place])
    best, end = temperature_of(heads)
    inferred = {"temperature": {"estimate": best, "low": end(0.05), "high": end(10)}}
    for stage, values in limits.items():
        row = (np.argmin if stage == "min_p" else np.argmax)(values)
        inferred[stage] = {"limit": values[row], "row": row}
    yield {"inferred": inferred}


def differences(pairs):
    """From pairs of what is measured, and of what is kept."""
    found = []
    for measured, kept in pairs:
        _, *places = np.intersect1d(measured[0].tokens, measured[1].tokens, return_indices=True)
        a, b = (side[at] for side, at in zip(measured, places, strict=True))
        shared = len(np.intersect1d(kept[0].tokens, kept[1].tokens))
        found.append(
            {
                "logit": np.ptp(a.logits - b.logits) / 2,
                "kl": rel_entr(a.p, b.p).sum(),
                "tv": 1 - np.minimum(measured[0].p[places[0]], measured[1].p[places[1]]).sum(),
                "kept": [len(side.tokens) for side in kept],
                "overlap": shared / len(np.union1d(kept[0].tokens, kept[1].tokens)),
                "top": [{"token": side.tokens[0]} for side in measured],
            }
        )
    summary = {"top_agreement": np.mean([row["top"][0] == row["top"][1] for row in found])}
    for key, worst in ("logit", max), ("kl", max), ("tv", max), ("overlap", min):
        values = [row[key] for row in found]
        summary[key] = {"mean": np.mean(values), "worst": worst(values)}
    return [*found, summary]


def diff(rows, _, steps, __):
    others = read_dump(sys.argv[4])[0]
    ranked = (list(map(Ranked.of, pair)) for pair in zip(rows, others, strict=False))
    return differences((pair, [side.after(steps) for side in pair]) for pair in ranked)


def details(rows, tokens, *_):
    """What --stats and --worst 3 add to the summary."""
    others = read_dump(sys.argv[4])[0][: len(rows)]
    logs = [log_softmax(side.astype(np.float64), axis=1) for side in (rows, others)]
    a, b = map(np.exp, logs)
    kl = rel_entr(a, b).sum(axis=1)
    scores = np.array([side[np.arange(len(rows)), tokens[: len(rows)]] for side in logs])

    def worst(row):
        leading = {int(tokens[row])}.union(*(Ranked.of(x[row]).tokens[:5] for x in (rows, others)))
        order = sorted(leading, key=lambda token: (-a[row, token], -b[row, token], token))
        return {
            "row": row,
            "kl": kl[row],
            "tv": np.abs(a[row] - b[row]).sum() / 2,
            "leading": [{"token": t, "p": [a[row, t], b[row, t]]} for t in order],
        } | ({"before": list(tokens[row - 16 : row])} if row >= 16 else {})

    summary = {
        "kl_percentiles": {f"{q:g}": np.percentile(kl, q) for q in (10, 25, 50, 75, 90, 99, 99.9)},
        "perplexity": list(np.exp(-scores.mean(axis=1))),
        "worst_rows": [worst(row) for row in np.argsort(-kl, kind="stable")[:3]],
    }
    return [*({"log_p": list(pair)} for pair in scores.T), summary]


def transcript(rows, tokens, steps, _):
    for row, token in zip(rows, tokens, strict=False):
        ranked = Ranked.of(row)
        yield {
            "raw_p": softmax(row.astype(np.float64))[token],
            "rank": np.flatnonzero(ranked.tokens == token)[0] + 1,
            "possible": int(token in ranked.after(steps).tokens),
        }


def vs(rows, _, steps, __):
    rival = list((dict(steps) | dict(steps_of(sys.argv[4]))).items())
    kept = ([ranked.after(steps), ranked.after(rival)] for ranked in map(Ranked.of, rows))
    return differences((pair, pair) for pair in kept)


# With the number of rows that each takes.
FIGURES = {
    "explain": (explain, 16),
    "check": (check, 200),
    "infer": (infer, 200),
    "diff": (diff, 32),
    "details": (details, 32),
    "vs": (vs, 32),
    "transcript": (transcript, 100),
}


def main():
    what, dump, chain, *other = sys.argv[1:]
    figures, count = FIGURES[what]
    command = {
        "infer": ["check", "--infer"],
        "vs": ["diff", "--vs"],
        "details": ["diff", "--stats", "--worst", "3"],
        "transcript": ["explain", "--transcript"],
    }.get(what, [what])
    _, found = sample(command[0], dump, *command[1:], *other, *chain.split(), "--rows", f":{count}")
    rows, tokens = read_dump(dump)
    expected = figures(rows[:count], tokens, steps_of(chain), found)
    print(agree(found, list(expected)), "figures agree")


main()
