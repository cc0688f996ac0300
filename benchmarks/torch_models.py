"""Whole networks with random weights, which need no download, for `gpu.py` to time beside PyTorch eager."""

import torch
import transformers

_PICTURE = (3, 224, 224)
_SMOLLM2 = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "vocab_size": 49152}
_SMOLLM2 |= {"num_attention_heads": 9, "num_key_value_heads": 3, "use_cache": False}
_DEIT_SMALL = {"hidden_size": 384, "intermediate_size": 1536, "num_attention_heads": 6}

# The class, its settings, and the shape of a picture or of a row of tokens
MODELS = {
    "resnet50": (transformers.ResNetForImageClassification, {"num_labels": 1000}, _PICTURE),
    "mobilenetv2": (
        transformers.MobileNetV2ForImageClassification,
        {"num_labels": 1000, "tf_padding": False},
        _PICTURE,
    ),
    "convnext-tiny": (transformers.ConvNextForImageClassification, {"num_labels": 1000}, _PICTURE),
    "vit-small": (transformers.ViTModel, _DEIT_SMALL, _PICTURE),
    "bert-base": (transformers.BertModel, {}, (256,)),
    "smollm2-prompt": (transformers.LlamaModel, _SMOLLM2, (256,)),
}


class FirstOutput(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x):
        return self.network(x)[0]


def _settle_statistics(network, x):
    """Without batch statistics that suit them, random layers die or overflow."""
    norms = [layer for layer in network.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    for layer in norms:
        layer.momentum = 1.0
    if norms:
        network.train()(x)


@torch.no_grad()
def export(name, dtype, batch, folder):
    """The path of the ONNX model. The network and its input lie beside it, in a `.pt` file."""
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the exports run side by side
    kind, settings, shape = MODELS[name]
    precision = getattr(torch, dtype)
    network = FirstOutput(kind(kind.config_class(**settings)))
    x = torch.randn(batch, *shape) if shape is _PICTURE else torch.randint(1000, (batch, *shape))
    _settle_statistics(network, x[:2])
    network, x = network.eval().to(precision), x.to(precision) if x.is_floating_point() else x
    path = folder / f"{name}-{dtype}.onnx"
    torch.save((network, x), path.with_suffix(".pt"))
    torch.onnx.export(network, (x,), path, verbose=False)
    return path
