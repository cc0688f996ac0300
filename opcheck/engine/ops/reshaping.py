"""Operators that read a shape, or give the same elements another one."""

from opcheck.engine.ops.arguments import ints, one_of
from opcheck.engine.registry import Value, operator
from opcheck.engine.tensor import Tensor, size_vector
from opcheck.support.errors import InvalidModelError


@operator("Identity")
def identity(x: Value) -> Value:
    return x


@operator("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return size_vector(x.shape[start:end])


@operator("Size")
def size_of(x: Tensor) -> Tensor:
    return size_vector([x.size]).reshape(())


@operator("Reshape")
def reshape(x: Tensor, shape: Tensor | list[int] | None, *, allowzero: int = 0) -> Tensor:
    sizes = [] if shape is None else ints(shape)
    if allowzero:
        return x.reshape(sizes)
    if 0 in sizes[x.ndim :]:
        raise InvalidModelError(f"a 0 in {sizes} copies an axis that shape {x.shape} does not have")
    return x.reshape(size or x.shape[axis] for axis, size in enumerate(sizes))


@operator("Flatten")
def flatten(x: Tensor, *, axis: int) -> Tensor:
    return x.flatten(axis if axis == x.ndim else x.axis(axis))


@operator("Squeeze")
def squeeze(x: Tensor, axes: Tensor | list[int] | None = None) -> Tensor:
    return x.reshape(size for size in x.shape if size != 1) if axes is None else x.squeeze(ints(axes))


@operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: Tensor | list[int]) -> Tensor:
    return x.unsqueeze(ints(axes))


@operator("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None) -> Tensor:
    return x.permute(reversed(range(x.ndim)) if perm is None else perm)


def _image_shape(x: Tensor, blocksize: int) -> tuple[int, ...]:
    if x.ndim != 4:
        raise InvalidModelError(f"the input has shape {x.shape}, but must be N x C x H x W")
    if blocksize < 1:
        raise InvalidModelError(f"blocksize is {blocksize}, but must be positive")
    return x.shape


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = _image_shape(x, blocksize)
    depth, leftover = divmod(channels, blocksize**2)
    if leftover:
        raise InvalidModelError(f"{channels} channels do not fill blocks of {blocksize} x {blocksize}")
    if one_of("mode", mode, ("DCR", "CRD")) == "DCR":
        blocks = x.reshape((batch, blocksize, blocksize, depth, height, width)).permute((0, 3, 4, 1, 5, 2))
    else:
        blocks = x.reshape((batch, depth, blocksize, blocksize, height, width)).permute((0, 1, 4, 2, 5, 3))
    return blocks.reshape((batch, depth, height * blocksize, width * blocksize))


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = _image_shape(x, blocksize)
    if height % blocksize or width % blocksize:
        raise InvalidModelError(f"{height} x {width} does not split into blocks of {blocksize} x {blocksize}")
    rows, columns = height // blocksize, width // blocksize
    order = (0, 3, 5, 1, 2, 4) if one_of("mode", mode, ("DCR", "CRD")) == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = x.reshape((batch, channels, rows, blocksize, columns, blocksize)).permute(order)
    return blocks.reshape((batch, channels * blocksize**2, rows, columns))
