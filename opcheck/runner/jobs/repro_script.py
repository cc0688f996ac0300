"""The model and its data lie beside this script. It exits 1 while the outputs are wrong."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from opcheck.runner.backends.reference import ReferenceBackend as Runtime
from opcheck.runner.judge.compare import Tolerance, compare
from opcheck.support.kit import BackendOptions, changed_input, fed_inputs, fingerprint

HERE = Path(__file__).resolve().parent
ARGUMENT = ""  # the device, module or command
SETTINGS = "{}"  # the options of its profile, as JSON
TOLERANCE = Tolerance(0, 0)  # for floats, unless an allowance_K.pb gives each element its own
RANDOM = ()  # outputs of which only the dtype and shape are checked
ORIGINAL = ""  # the runtime's own file, which runs where it is found; elsewhere its copy in local/ does
WORKDIR = ""  # where the original runs


def main() -> None:
    if ORIGINAL:
        os.chdir(HERE / (WORKDIR if (HERE / ORIGINAL).exists() else "local"))
    graph = onnx.load(str(HERE / "model.onnx")).graph
    prepared = Runtime(ARGUMENT, BackendOptions(settings=json.loads(SETTINGS))).prepare(
        onnx.load(str(HERE / "model.onnx"))
    )
    wrong = False
    for folder in sorted(HERE.glob("test_data_set_*"), key=lambda path: (len(path.name), path)):
        inputs = [load(folder / f"input_{k}.pb", info.type) for k, info in enumerate(fed_inputs(graph))]
        before = fingerprint(inputs)
        outputs = prepared.run(list(inputs))
        if (changed := changed_input(prepared, inputs, before)) is not None:
            wrong = True
            print(f"The run changed input {changed}, which belongs to the caller.")
        if not isinstance(outputs, (list, tuple)) or len(outputs) != len(graph.output):
            sys.exit(f"expected a list of {len(graph.output)} output(s), got {outputs!r}")
        for k, (info, actual) in enumerate(zip(graph.output, outputs)):
            expected = load(folder / f"output_{k}.pb", info.type)
            limit: Any = TOLERANCE
            if info.name in RANDOM:
                limit = np.array(np.inf)
                print(f"{info.name} is random, and its values are not judged: {actual!r}")
            elif (file := folder / f"allowance_{k}.pb").exists():
                limit = load(file, onnx.TypeProto(sequence_type={} if isinstance(expected, list) else None))
            if message := compare(info.name, actual, expected, limit).message:
                wrong = True
                print(f"{info.name} is wrong.\n{message}\nexpected: {expected!r}\nactual:   {actual!r}")
    prepared.release()
    if wrong:
        sys.exit(1)
    print("The outputs match.")


def load(path: Path, declared: onnx.TypeProto) -> Any:
    data = path.read_bytes()
    if declared.HasField("sequence_type"):
        return plain(numpy_helper.to_list(onnx.SequenceProto.FromString(data)))
    if declared.HasField("optional_type"):
        return plain(numpy_helper.to_optional(onnx.OptionalProto.FromString(data)))
    if declared.HasField("map_type"):
        return plain(numpy_helper.to_dict(onnx.MapProto.FromString(data)))
    return plain(numpy_helper.to_array(onnx.TensorProto.FromString(data)))


def plain(value: Any) -> Any:
    """With writable arrays, and text for keys."""
    if isinstance(value, dict):
        return {key.decode() if isinstance(key, bytes) else key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return None if value is None else value.copy()


if __name__ == "__main__":
    main()
