"""Random edits of text, bytes and nested values, for the fuzzer."""

import re

import numpy as np

WORDS = [
    "", " ", "0", "-1", "1", "2", "0.5", "1e308", "-1e308", "1e-320", "9" * 30, "4294967296", "65535", "nan", "inf",
    "-inf", "true", "null", "none", "1,5", "1,000", "2026-03-02", "02/03/2026", "9999-12-31", "0001-01-01",
    "25:61:61", "12:00:00", "2026-03-02T14:05:00+25:00", "\0", "é", "\U0001f42d", "\u0663", "\u00b2", "\\ud800",
    "/", "..",
    "a/b", "a:b", ".", "=1+1", "<b>", '"', "'", "\n", "\t", ",", ";", "[]", "{}", "[[]]", "*a", "&a", "x" * 300,
    "id", "name", "start_time", "stop_time", "choice", "choice_index", "stage", "prior", "block", "rewarded",
    "stimulus", "trial", "timestamp", "subject", "date",
]  # fmt: skip
NUMBERS = [0, -1, 1, 2, 0.5, 1e308, -1e308, 1e-320, 10**9, 2**63, np.nan, np.inf, -np.inf]
_TOKEN = re.compile(r"[\w.+-]+|[^\w]")


def in_text(rng, text):
    for _ in range(rng.choice([1, 1, 2, 4])):
        tokens, lines, kind = _TOKEN.findall(text) or [""], text.splitlines(True) or [""], rng.randrange(9)
        words = [index for index, token in enumerate(tokens) if token[:1].isalnum()] or [0]
        word, a, b = rng.choice(words), rng.randrange(len(lines)), rng.randrange(len(lines))
        new = rng.choice(WORDS) if rng.random() < 0.8 else tokens[rng.choice(words)]
        if kind < 3:
            tokens[word] = new
        elif kind < 5:
            tokens = [new if token == tokens[word] else token for token in tokens]
        elif kind == 5:
            tokens[rng.randrange(len(tokens))] = new
        elif kind == 6:
            tokens = tokens[: rng.randrange(len(tokens))]
        else:
            lines[a : a + rng.randrange(3)] = lines[b : b + rng.randrange(3)]
            tokens = lines
        text = "".join(tokens)
    return text


def in_bytes(rng, content, start=0):
    data = bytearray(content)
    for _ in range(rng.choice([1, 1, 3])):
        place = rng.randrange(start, len(data))
        data[place] = rng.choice([0, 1, 2, 3, 5, 8, 14, 15, 127, 255, rng.randrange(256)])
    return bytes(data[: len(data) if rng.random() < 0.9 else rng.randrange(len(data))])


def in_array(rng, array):
    kind = rng.randrange(8)
    if kind < 3 and array.size and array.dtype.kind in "iuf":
        array = array.astype(float if kind else array.dtype)
        with np.errstate(all="ignore"):
            array.flat[rng.randrange(array.size) if kind < 2 else slice(None)] = np.array(
                float(rng.choice(NUMBERS))
            ).astype(array.dtype)
        return array
    if kind == 3 and array.dtype.kind in "iuf":
        with np.errstate(all="ignore"):
            return array.astype(rng.choice(["?", "u1", "i8", "u8", "f2", ">f4", "c8", "U5", "S5"]))
    flat = array.ravel()
    return rng.choice(
        [flat[:0], flat[:1], flat[1:], flat[::-1], array.T, array[None], array[..., None], np.r_[flat, flat]]
    )


def in_tree(rng, node):
    """A copy with one value changed, dropped or renamed, at any depth."""
    if isinstance(node, dict) and node and rng.random() < 0.97:
        key, copy, kind = rng.choice(list(node)), dict(node), rng.random()
        if kind < 0.85:
            copy[key] = in_tree(rng, node[key])
        elif kind < 0.93:
            del copy[key]
        else:
            copy[rng.choice(WORDS)] = copy.pop(key)
        return copy
    if isinstance(node, list) and node and rng.random() < 0.9:
        index = rng.randrange(len(node))
        middle = [in_tree(rng, node[index])] if rng.random() < 0.8 else [node[index]] * rng.choice([0, 2])
        return node[:index] + middle + node[index + 1 :]
    if isinstance(node, np.ndarray) and rng.random() < 0.9:
        return in_array(rng, node)
    alike = NUMBERS if isinstance(node, int | float) else WORDS
    return rng.choice(
        alike if rng.random() < 0.6 else [*NUMBERS[:5], "x", [], {}, [node], {"a": node}, [1, "a"], True]
    )
