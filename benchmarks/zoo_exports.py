"""The zoo's models that PyTorch exports, with `torch.onnx.export` at its defaults."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.torch import load_file
from transformers.cache_utils import DynamicCache, EncoderDecoderCache
from zoo import MODEL, Feeds, download, feeds_of, fetch, speech

_WHISPER = "openai/whisper-tiny"
_SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PROMPT = "The capital of France is Paris, and the capital of Germany is the city of"
_TIMM_NAMES = {
    r"^conv1": "resnet.embedder.embedder.convolution",
    r"^bn1": "resnet.embedder.embedder.normalization",
    r"^fc": "classifier.1",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
    r"conv(\d)": lambda match: f"layer.{int(match[1]) - 1}.convolution",
    r"bn(\d)": lambda match: f"layer.{int(match[1]) - 1}.normalization",
    r"^layer(\d)": lambda match: f"resnet.encoder.stages.{int(match[1]) - 1}.layers",
}


def _export(model: Any, feeds: Feeds, outputs: list[str], path: Path, **options: Any) -> Feeds:
    example = tuple(map(torch.from_numpy, feeds.values()))
    torch.onnx.export(model.eval(), example, path, input_names=list(feeds), output_names=outputs, **options)
    return feeds


def _pictures(count: int = 1, side: int = 224) -> Any:
    """Normalised, with a photograph's spectrum: amplitudes fall as one over the frequency."""
    frequency = np.hypot(*np.meshgrid(np.fft.fftfreq(side), np.fft.fftfreq(side)))
    white = np.fft.fft2(np.random.default_rng(0).standard_normal((count, 3, side, side)))
    pixels = np.fft.ifft2(white / np.maximum(frequency, 1 / side)).real
    return np.clip(pixels / pixels.std(), -2.1, 2.6).astype(np.float32)


def resnet18(path: Path) -> Feeds:
    """The weights are timm's, in the same network from transformers, which needs no torchvision."""
    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(layer_type="basic", **sizes))
    weights = load_file(download("timm/resnet18.a1_in1k", "model.safetensors"))
    for pattern, new in _TIMM_NAMES.items():
        weights = {re.sub(pattern, new, name): weight for name, weight in weights.items()}
    model.load_state_dict(weights)
    return _export(model, {"pixel_values": _pictures()}, ["logits"], path)


def resnet50(path: Path) -> Feeds:
    model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    return _export(model, {"pixel_values": _pictures()}, ["logits"], path)


def mobilenetv2(path: Path) -> Feeds:
    """Seeded random weights, with batch statistics measured on pictures so that no layer dies."""
    torch.manual_seed(0)
    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False, layer_norm_eps=1e-5)
    model = transformers.MobileNetV2ForImageClassification(config).train()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model(torch.from_numpy(_pictures(8)))
    return _export(model, {"pixel_values": _pictures()}, ["logits"], path)


def dinov2(path: Path) -> Feeds:
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    return _export(model, {"pixel_values": _pictures()}, ["last_hidden_state", "pooler_output"], path)


def whisper_encoder(path: Path) -> Feeds:
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(_WHISPER)
    features = extractor(speech(path.parent.parent), sampling_rate=16000, return_tensors="np").input_features
    encoder = transformers.WhisperModel.from_pretrained(_WHISPER).encoder
    return _export(encoder, {"input_features": features}, ["last_hidden_state"], path)


class _Decoder(torch.nn.Module):
    """Takes and gives its cache as plain tensors: a key and a value for each layer."""

    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        given, past = dict(zip(self.names, tensors, strict=False)), tensors[len(self.names) :]
        own = cache = DynamicCache()
        for layer, (key, value) in enumerate(zip(past[::2], past[1::2], strict=True)):
            own.update(key, value, layer)
        if self.model.config.is_encoder_decoder:
            cache = EncoderDecoderCache(own, DynamicCache())
            given["decoder_input_ids"] = given.pop("input_ids")
            given["encoder_outputs"] = (given.pop("encoder_hidden_states"),)
        logits = self.model(**given, past_key_values=cache, use_cache=True).logits
        return logits, *(tensor for layer in own.layers for tensor in (layer.keys, layer.values))


def _export_decoder(model: Any, feeds: Feeds, layers: int, heads: int, width: int, path: Path) -> Feeds:
    """Traced with a cache of three tokens. The inputs that it returns have an empty one."""
    parts = [f"{layer}.{part}" for layer in range(layers) for part in ("key", "value")]

    def cache(length: int) -> Feeds:
        return {f"past_key_values.{part}": np.zeros((1, heads, length, width), np.float32) for part in parts}

    example = feeds | cache(3)
    if "attention_mask" in feeds:
        example["attention_mask"] = np.pad(feeds["attention_mask"], ((0, 0), (3, 0)), constant_values=1)
    new = {1: "sequence_length"}
    axes = {"input_ids": new, "position_ids": new, "attention_mask": {1: "total_sequence_length"}}
    dynamic = tuple(axes.get(name) if name in feeds else {2: "past_sequence_length"} for name in example)
    outputs = ["logits", *(f"present.{part}" for part in parts)]
    _export(_Decoder(model, list(feeds)), example, outputs, path, dynamic_shapes=(dynamic,))
    return feeds | cache(0)


def whisper_decoder(path: Path) -> Feeds:
    import onnxruntime

    encoder = fetch("whisper-encoder", path.parent.parent)
    [heard] = onnxruntime.InferenceSession(encoder / MODEL).run(None, feeds_of(encoder))
    start = [50258, 50259, 50359, 50363]  # a transcript, in English, without timestamps
    model = transformers.WhisperForConditionalGeneration.from_pretrained(_WHISPER)
    return _export_decoder(
        model, {"input_ids": np.array([start]), "encoder_hidden_states": heard}, 4, 6, 64, path
    )


def smollm2(path: Path) -> Feeds:
    ids = transformers.AutoTokenizer.from_pretrained(_SMOLLM2)(_PROMPT, return_tensors="np").input_ids
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
    model = transformers.AutoModelForCausalLM.from_pretrained(_SMOLLM2, dtype=torch.float32)
    return _export_decoder(model, feeds, 30, 3, 64, path)
