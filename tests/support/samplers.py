"""The samplers by their definitions, in numpy: slow, and with nothing in common with the engine."""

import numpy as np

DEFAULTS = {
    "samplers": "edtskypmx",
    "temperature": 1,
    "top_k": 0,
    "top_p": 1,
    "min_p": 0,
    "typical_p": 1,
    "top_n_sigma": 0,
    "xtc_probability": 0,
    "xtc_threshold": 0.1,
    "min_keep": 0,
    "repeat_penalty": 1,
    "frequency_penalty": 0,
    "dry_multiplier": 0,
    "dry_base": 1.75,
    "dry_allowed_length": 2,
    "dry_penalty_last_n": 64,
    "dry_sequence_breakers": ["\n", ":", '"', "*"],
    "logit_bias": {},
}
XTC_SEED = int.from_bytes(b"xtc seed")


def split_mix(state):
    bits = (state + 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def random_number(seed, position, salt=0):
    """Of a request's first choice, for the token after `position`."""
    return (split_mix(split_mix(split_mix(seed) ^ salt) ^ position) >> 11) / 2**53


def softmax(logits):
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


def keep_first(logits, order, count):
    kept = np.full_like(logits, -np.inf)
    kept[order[:count]] = logits[order[:count]]
    return kept


def dry_penalties(tokens, piece_of, fields):
    """By token. `piece_of` gives a token's bytes."""
    breakers = [breaker.encode() for breaker in fields["dry_sequence_breakers"]]
    pieces = [piece_of(token) for token in tokens]
    text = b"".join(pieces)
    ends = [text.rfind(breaker) + len(breaker) for breaker in breakers if breaker in text]
    starts = np.cumsum([0, *map(len, pieces[:-1])])
    unbroken = (starts >= max(ends, default=0)).sum()
    last_n, allowed = fields["dry_penalty_last_n"], fields["dry_allowed_length"]
    window = tokens if last_n < 0 else tokens[max(0, len(tokens) - last_n) :]
    penalties = {}
    for end in range(1, len(window)):
        length = 0
        while length < min(end, unbroken) and window[end - 1 - length] == window[-1 - length]:
            length += 1
        token = window[end]
        if length >= allowed and not any(breaker in piece_of(token) for breaker in breakers):
            penalty = fields["dry_multiplier"] * fields["dry_base"] ** (length - allowed)
            penalties[token] = max(penalty, penalties.get(token, 0))
    return penalties


def cut(logits, letter, fields):
    likeliest = np.argsort(-logits, kind="stable")
    left = np.isfinite(logits)
    probabilities, least = softmax(logits), fields["min_keep"]
    if letter == "k" and fields["top_k"]:
        return keep_first(logits, likeliest, fields["top_k"])
    if letter == "p" and fields["top_p"] < 1:
        count = 1 + (probabilities[likeliest].cumsum() < fields["top_p"]).sum()
        return keep_first(logits, likeliest, max(count, least))
    if letter == "m":
        count = (probabilities >= fields["min_p"] * probabilities.max()).sum()
        return keep_first(logits, likeliest, max(count, least))
    if letter == "s" and fields["top_n_sigma"] > 0:
        count = (logits >= logits.max() - fields["top_n_sigma"] * logits[left].std()).sum()
        return keep_first(logits, likeliest, count)
    if letter == "y" and fields["typical_p"] < 1:
        with np.errstate(divide="ignore"):
            surprises = -np.log(probabilities)
        entropy = (probabilities * np.where(probabilities > 0, surprises, 0)).sum()
        order = np.argsort(abs(surprises - entropy), kind="stable")
        count = 1 + (probabilities[order].cumsum() <= fields["typical_p"]).sum()
        return keep_first(logits, order, max(count, least))
    if letter == "x":
        dropped = (probabilities >= fields["xtc_threshold"]).sum() - 1
        if dropped > 0 and left.sum() - dropped >= least:
            return keep_first(logits, likeliest[dropped:], None)
    return logits


def final_probabilities(logits, prompt, answer, piece_of, fields):
    """Of the token that follows `prompt` and `answer`, under a request's fields."""
    fields = DEFAULTS | fields
    tokens = prompt + answer
    logits = logits.astype(np.float64)
    for token, bias in fields["logit_bias"].items():
        logits[int(token)] += -np.inf if bias is False else bias
    for letter in fields["samplers"]:
        if letter == "e":
            seen, factor = list(set(tokens)), fields["repeat_penalty"]
            logits[seen] *= np.where(logits[seen] > 0, 1 / factor, factor)
            np.subtract.at(logits, answer, fields["frequency_penalty"])
        elif letter == "d":
            for token, penalty in dry_penalties(tokens, piece_of, fields).items():
                logits[token] -= penalty
        elif letter == "t" and fields["temperature"]:
            logits /= fields["temperature"]
        elif letter == "t":
            logits = keep_first(logits, [logits.argmax()], 1)
        elif letter != "x" or (
            random_number(fields["seed"], len(tokens) - 1, XTC_SEED) < fields["xtc_probability"]
        ):
            logits = cut(logits, letter, fields)
    return softmax(logits)


def draw(probabilities, seed, position):
    return int(np.searchsorted(probabilities.cumsum(), random_number(seed, position), "right"))
