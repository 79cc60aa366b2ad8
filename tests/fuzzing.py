"""Feeds damaged files to a reader. Every outcome must be a program or a `CinnError`.

`python tests/fuzzing.py READER SECONDS` is guided by coverage. It needs atheris.
It goes on after a finding, and keeps one file for each in `build/fuzz/`.
"""

import argparse
import json
import random
import re
import signal
import sys
import tempfile
import traceback
import zlib
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parent.parent
PADDLE = sorted(file.parent for file in ROOT.glob("tests/fixtures/paddle/*/model.pdiparams"))
NUMBERS = [*range(-2, 5), 7, 33, 255, 65536, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 1e-30, 1e30, float("inf"), float("nan")]
WORDS = ["", "é", "x", "0", "../x", "a\0b", "*/", "NHWC", "SAME", "nearest", "a" * 300]
HANG_SECONDS = 20


def damaged_bytes(data, rng):
    at, length = rng.randrange(len(data) + 1), rng.choice([0, 1, 1, 4, 64, len(data)])
    return data[:at] + rng.randbytes(rng.choice([0, 1, 1, 4])) + data[at + length :]


def damaged_text(data, rng):
    """Most often a token is replaced with another of its kind, so that the text still parses."""
    tokens = re.findall(r"\d+\.?\d*|\w+|\s+|.", data.decode(errors="replace"), re.S) or [" "]
    at = rng.choice([n for n, token in enumerate(tokens) if not token.isspace()] or [0])
    token, end = tokens[at], at + rng.choice([1, 2, 5, 20])
    if rng.random() < 0.25:
        other = rng.randrange(len(tokens))
        tokens[at:end] = rng.choice([[], tokens[at:end] * 2, tokens[other : other + end - at]])
    elif token[0].isdigit():
        tokens[at] = str(rng.choice(NUMBERS + FLOATS))
    else:
        alike = [each for each in tokens if each.isidentifier() == token.isidentifier()]
        tokens[at] = rng.choice(
            alike + ["é", "`a b`", "i64", "bool", "argmax"] * token.isidentifier()
        )
    return "".join(tokens).encode()


def _other(value, pool, rng):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return rng.choice([value + 1, value - 1, *(NUMBERS if isinstance(value, int) else FLOATS)])
    words = [word.encode() if isinstance(value, bytes) else word for word in WORDS]
    alike = [each for each in pool if type(each) is type(value)]
    return rng.choice(words if rng.random() < 0.3 else alike)


def damaged_json(data, rng):
    places, stack = [], [document := json.loads(data)]
    while stack:
        parent = stack.pop()
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            places.append((parent, key))
            stack += [parent[key]] * isinstance(parent[key], dict | list)
    (parent, key), pool = rng.choice(places), [parent[key] for parent, key in places]
    if (draw := rng.random()) < 0.1:
        del parent[key]
    elif draw < 0.2 or not isinstance(parent[key], int | float | str):
        parent[key] = json.loads(json.dumps(rng.choice([*pool, None])))
    else:
        parent[key] = _other(parent[key], pool, rng)
    return json.dumps(document).encode()


def damaged_message(message, rng):
    places, stack = [], [message]
    while stack:
        parent = stack.pop()
        for field, value in parent.ListFields():
            is_list = hasattr(value, "append")
            items = list(value) if is_list else [value]
            places += [(parent, field, n if is_list else None, e) for n, e in enumerate(items[:40])]
            stack += items * (field.message_type is not None)
    parent, field, at, value = rng.choice(places)
    if at is None and (field.message_type or rng.random() < 0.1):
        parent.ClearField(field.name)
    elif at is not None and (field.message_type or rng.random() < 0.2):
        items = getattr(parent, field.name)
        items.append(value) if rng.random() < 0.5 else items.pop(at)
    else:
        other = _other(value, [place[3] for place in places if place[1] is field], rng)
        if field.name == "raw_data" and len(value) >= 8:
            at = rng.randrange(len(value) // 8) * 8
            number = rng.choice(NUMBERS).to_bytes(8, "little", signed=True)
            other, at = value[:at] + number + value[at + 8 :], None
        if at is None:
            setattr(parent, field.name, other)
        else:
            getattr(parent, field.name)[at] = other
    return message.SerializePartialToString()


class Text:
    def seeds(self):
        files = [*ROOT.glob("examples/*.cinn"), *ROOT.glob("tests/filecheck/**/*.cinn")]
        parts = (part for file in sorted(files) for part in file.read_bytes().split(b"// -----"))
        return [re.sub(rb"(?m)^\s*(//|#).*\n", b"", part) for part in parts]

    damaged = staticmethod(damaged_text)

    def write(self, data, folder):
        (file := folder / "a.cinn").write_bytes(data)
        return file


class Onnx:
    def seeds(self):
        """ONNX's own case for each operator, with all but the first input as a weight."""
        import onnx
        from onnx_sweep import node_cases

        models = {}
        for case in node_cases().values():
            graph, arrays = case.model.graph, case.data_sets[0][0]
            if len(graph.node) == 1 and all(hasattr(each, "dtype") for each in arrays):
                (model := onnx.ModelProto()).CopyFrom(case.model)
                given = list(zip(arrays, (each.name for each in graph.input)))[1:]
                model.graph.initializer.extend(onnx.numpy_helper.from_array(*e) for e in given)
                key = graph.node[0].op_type, len(graph.node[0].attribute), len(arrays)
                models.setdefault(key, model.SerializeToString())
        return [data for data in models.values() if len(data) < 20_000]

    def damaged(self, data, rng):
        import onnx

        return damaged_message(onnx.ModelProto.FromString(data), rng)

    def write(self, data, folder):
        (file := folder / "a.onnx").write_bytes(data)
        return file


class Paddle:
    """The first byte picks the fixture whose weights lie beside the graph, at times damaged."""

    def __init__(self, name):
        self.name = name

    def seeds(self):
        files = ((n, folder / self.name) for n, folder in enumerate(PADDLE))
        return [bytes([n]) + file.read_bytes() for n, file in files if file.exists()]

    def damaged(self, data, rng):
        from cinn_dialects.frontend.paddle.protos import decoded

        if self.name.endswith(".json"):
            return data[:1] + damaged_json(data[1:], rng)
        return data[:1] + damaged_message(decoded("ProgramDesc", data[1:]), rng)

    def write(self, data, folder):
        rng = random.Random(zlib.crc32(data))
        weights = (PADDLE[sum(data[:1]) % len(PADDLE)] / "model.pdiparams").read_bytes()
        weights = damaged_bytes(weights, rng) if rng.random() < 0.1 else weights
        (folder / "model.pdiparams").write_bytes(weights)
        (file := folder / self.name).write_bytes(data[1:])
        return file


READERS = {
    "cinn": Text(),
    "onnx": Onnx(),
    "pir": Paddle("model.json"),
    "pdmodel": Paddle("model.pdmodel"),
}


def mutated(reader, data, rng):
    if rng.random() < 0.9:
        try:
            return reader.damaged(data, rng)
        except Exception:  # it has lost its structure, or the field cannot hold that value
            pass
    return damaged_bytes(data, rng)


def outcome(reader, data, folder, lower=False):
    """With `lower`, a program that loads also goes through all the passes."""
    import cinn_dialects as cinn
    from cinn_dialects.lowering import Lowering

    try:
        program = cinn.load(reader.write(data, folder))
        for name in program.entry_points if lower else ():
            Lowering(program[name]).source()
    except cinn.CinnError as error:
        assert str(error)
        return "refused"
    return "lowered" if lower else "loaded"


def _hang(*_):
    raise TimeoutError(f"no answer in {HANG_SECONDS} s")


def fuzz(name, seconds, folder):
    import atheris

    with atheris.instrument_imports(include=["cinn_dialects"]):
        import cinn_dialects.frontend.onnx
        import cinn_dialects.frontend.paddle
        import cinn_dialects.parser.cinn  # noqa: F401
    reader, tally, found = READERS[name], Counter(), ROOT / "build" / "fuzz"
    found.mkdir(parents=True, exist_ok=True)
    (corpus := folder / "corpus").mkdir()
    for number, seed in enumerate(seeds := reader.seeds()):
        (corpus / str(number)).write_bytes(seed)
    signal.signal(signal.SIGVTALRM, _hang)

    def run(data):
        signal.setitimer(signal.ITIMER_VIRTUAL, HANG_SECONDS)
        try:
            # A whole Paddle fixture takes seconds to lower.
            rarely = 1000 if isinstance(reader, Paddle) else 8
            tally[outcome(reader, data, folder, zlib.crc32(data) % rarely == 0)] += 1
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            last = [each for each in frames if "cinn_dialects" in each.filename][-1]
            place = f"{name}-{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"
            if not tally[place]:
                (found / place).write_bytes(data)
                print(f"FOUND {place}\n{traceback.format_exc(limit=-6)}", flush=True)
            tally[place] += 1
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        if tally.total() % 200 == 0:
            print(dict(tally), flush=True)

    def mutate(data, most, seed):
        # The corpus soon holds mostly broken files, and those do not get far.
        rng = random.Random(seed)
        return mutated(reader, rng.choice([data, rng.choice(seeds)]), rng)[:most]

    options = [
        f"-max_total_time={seconds}",
        "-max_len=500000",
        "-verbosity=0",
        "-rss_limit_mb=4096",
    ]
    options += [f"-artifact_prefix={found}-", "-print_funcs=0", str(corpus)]
    atheris.Setup([sys.argv[0], *options], run, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reader", choices=READERS)
    parser.add_argument("seconds", type=int)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        fuzz(arguments.reader, arguments.seconds, Path(scratch))
