"""The refusals that every build of ONNX Runtime raises under a general status code."""

import re

IN_WORDS = re.compile(
    r"Current official support for domain \S* is till opset"
    r"|Unsupported model IR version"
    r"|is not a registered function/op"
    r"|No Op registered for"
    r"|MLDataType for: \S+ is not currently registered or supported"
    r"|fallback to CPU EP has been explicitly disabled"
    # A kernel that exists, and says that it leaves out an attribute, a rank or a type.
    r"|Batchwise recurrent operations .* are not supported"
    r"|operator does not support double"
    r"|data type is not supported with Scatter"
    r"|QuantizeLinear only supports precision"
    r"|Non per-tensor quantization is not supported"
    r"|CPU MoE only supports"
    r"|MatMulNBits on CPU does not support"
    r"|Packed Q?KV .*not implemented for CPU"
    r"|k_norm_weight inputs are not supported"
    r"|Dilation not supported for"
    r"|Only \S+ or \S+ tensor is supported"
    r"|'\w+' mode only supports"
    r"|[Uu]nsupported pooling size|Unsupported (kernel dimension|value attribute datatype)"
)
