"""Which attributes hold a dtype's code. Imports nothing, since `opcheck diff` reads it too."""

OF_OUTPUT = ("to", "dtype", "output_dtype", "output_datatype")
ALL = (*OF_OUTPUT, "output_type", "stash_type", "softmax_precision", "precision")
