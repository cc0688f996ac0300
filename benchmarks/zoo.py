"""Gets or exports real models by name, each with realistic inputs.

python benchmarks/zoo.py FOLDER [NAME...]    # writes FOLDER/NAME/model.onnx and FOLDER/NAME/inputs.npz

Downloads come from Hugging Face. An export needs torch, transformers and onnxscript; opcheck is not needed.
"""

import argparse
import json
import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

Feeds = dict[str, Any]
Maker = Callable[[Path], Feeds]  # writes the model to the path, and returns its inputs

MODEL, INPUTS = "model.onnx", "inputs.npz"

_KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
_PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_MINILM = "Xenova/all-MiniLM-L6-v2"
_PHONEMES = "həlˈoʊ wˈɜːld."  # noqa: RUF001


def fetch(name: str, zoo: Path) -> Path:
    """The model's folder, which is filled unless it is whole."""
    folder = zoo / name
    if not (folder / INPUTS).exists():
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(folder / INPUTS, **MAKERS[name](folder / MODEL))
    return folder


def feeds_of(folder: Path) -> Feeds:
    return dict(np.load(folder / INPUTS))


def download(repository: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, file))


def _minilm(file: str, path: Path) -> Feeds:
    shutil.copyfile(download(_MINILM, f"onnx/{file}"), path)
    mask = (np.arange(128) < 112).astype(np.int64)[None]
    words = np.random.default_rng(0).integers(1996, 8000, (1, 128))  # the common ones
    words[0, [0, 111]] = 101, 102
    return {"input_ids": words * mask, "attention_mask": mask, "token_type_ids": 0 * mask}


def _kokoro(file: str, path: Path) -> Feeds:
    shutil.copyfile(download(_KOKORO, f"onnx/{file}"), path)
    ids = json.loads(download(_KOKORO, "tokenizer.json").read_bytes())["model"]["vocab"]
    return {
        "input_ids": np.array([[0, *(ids[phoneme] for phoneme in _PHONEMES), 0]]),
        "style": np.random.default_rng(2).normal(0, 0.1, (1, 256)).astype(np.float32),  # as loud as a voice
        "speed": np.ones(1, np.float32),
    }


def _piper(path: Path) -> Feeds:
    repository, file = _PIPER
    shutil.copyfile(download(repository, file), path)
    voice = json.loads(download(repository, f"{file}.json").read_bytes())
    ids = [voice["phoneme_id_map"][phoneme][0] for phoneme in "_".join(f"^{_PHONEMES}$")]
    scales = [voice["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.float32(scales)}


def speech(zoo: Path) -> Any:
    """The Piper voice saying "hello world", at 16 kHz."""
    import onnxruntime

    folder = fetch("piper", zoo)
    feeds = feeds_of(folder) | {"scales": np.float32([0, 1, 0])}
    sound = onnxruntime.InferenceSession(folder / MODEL).run(None, feeds)[0].ravel()
    return np.interp(np.arange(0, len(sound), 22050 / 16000), np.arange(len(sound)), sound).astype(np.float32)


def _optimised(source: str, path: Path) -> Feeds:
    from onnxruntime.transformers.optimizer import optimize_model

    folder = fetch(source, path.parent.parent)
    # Level 2 is the highest whose result is not tied to one CPU.
    optimize_model(str(folder / MODEL), "gpt2", opt_level=2).save_model_to_file(str(path))
    return feeds_of(folder)


def _four_bits(source: str, accuracy_level: int | None, path: Path) -> Feeds:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    folder = fetch(source, path.parent.parent)
    quantiser = MatMulNBitsQuantizer(onnx.load(folder / MODEL), block_size=32, accuracy_level=accuracy_level)
    quantiser.process()
    quantiser.model.save_model_to_file(str(path))
    return feeds_of(folder)


def _eight_bits(source: str, path: Path) -> Feeds:
    """Weights and activations, as QuantizeLinear and DequantizeLinear pairs."""
    from onnxruntime.quantization import QuantType, quantize_static

    folder = fetch(source, path.parent.parent)
    samples = SimpleNamespace(get_next=partial(next, iter([feeds_of(folder)]), None))
    quantize_static(
        onnx.load(folder / MODEL), path, samples, per_channel=True, activation_type=QuantType.QUInt8
    )
    return feeds_of(folder)


def _exported(function: str, path: Path) -> Feeds:
    try:
        import zoo_exports
    except ModuleNotFoundError as error:
        raise SystemExit(
            f"Exporting {path.parent.name} needs {error.name}. Run `python benchmarks/zoo.py "
            f"{path.parent.parent}` where torch, transformers and onnxscript are installed."
        ) from error
    return getattr(zoo_exports, function)(path)


_EXPORTS = "resnet18 resnet50 mobilenetv2 dinov2 whisper-encoder whisper-decoder smollm2"
MAKERS: dict[str, Maker] = {
    "minilm": partial(_minilm, "model.onnx"),
    "minilm-quantized": partial(_minilm, "model_quantized.onnx"),
    "kokoro": partial(_kokoro, "model.onnx"),
    "kokoro-quantized": partial(_kokoro, "model_quantized.onnx"),
    "piper": _piper,
    **{name: partial(_exported, name.replace("-", "_")) for name in _EXPORTS.split()},
    "mobilenetv2-quantized": partial(_eight_bits, "mobilenetv2"),
    "smollm2-optimized": partial(_optimised, "smollm2"),
    "smollm2-int4": partial(_four_bits, "smollm2-optimized", None),
    "smollm2-int4-level4": partial(_four_bits, "smollm2-optimized", 4),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(MAKERS)}")
    arguments = parser.parse_args()
    for name in sorted(set(arguments.names) - set(MAKERS)):
        parser.error(f"no model is named {name}. There are {', '.join(MAKERS)}")
    for name in arguments.names or MAKERS:
        print(fetch(name, arguments.folder), flush=True)


if __name__ == "__main__":
    main()
