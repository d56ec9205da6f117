"""Convolutions, such as a patch embedding: a sliding window, then a matrix product."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from finn_steps.graph.nodes import QONNX_DOMAIN
from finn_steps.lower.functions import Affine, compress
from finn_steps.lower.refusal import Refusal
from finn_steps.lower.routing import pad, reshape
from finn_steps.lower.rules import layout
from finn_steps.lower.rules.affine import scaled
from finn_steps.lower.rules.linear import integer_input, linear
from finn_steps.lower.site import Site
from finn_steps.lower.values import Const, Description
from finn_steps.lower.views import channels_on


def conv(site: Site) -> Description:
    emit, get, value, weights = site.emit, site.attributes.get, site.value(), site.operand(1)
    batch, channels, *image = value.shape
    if not isinstance(weights, Const) or batch != 1 or len(image) > 2:
        raise Refusal(
            "it is no 1-D or 2-D convolution of one sample by constants", "export with a batch of 1"
        )
    # A 1-D convolution is a 2-D one on an image of width 1.
    extra = [1] * (2 - len(image))
    size, kernel, output = ([*dims, *extra] for dims in (image, weights.shape[2:], site.shape[2:]))
    stride, dilation = ([*get(name, [1] * len(image)), *extra] for name in ("strides", "dilations"))
    reach = [(k - 1) * d + 1 for k, d in zip(kernel, dilation)]
    before, after = _padding(site, [(o - 1) * s + r - n for o, s, r, n in zip(output, stride, reach, size)])

    stream, affine = integer_input(emit, channels_on(emit, value, 1))
    if affine.scale.size > 1:
        raise Refusal("the scale of its input differs between pixels", "quantize its input with one scale")
    bias = affine.bias
    if kernel != [1, 1] or stride != [1, 1] or any(before + after):
        padded = pad(emit, reshape(emit, stream, (1, *size, channels)), before, after)
        window = {"kernel_size": kernel, "stride": stride, "dilations": dilation}
        shape = (1, *output, kernel[0] * kernel[1] * channels)
        stream = emit.like(
            "Im2Col", padded, [], shape, domain=QONNX_DOMAIN, input_shape=str(padded.shape), **window
        )
        if bias.any():
            # The padding is zero, not the bias, so the border's windows see less of it.
            pixels = np.broadcast_to(bias, (size[0] * size[1], channels)).reshape(*size, channels)
            windows = sliding_window_view(np.pad(pixels, (*zip(before, after), (0, 0))), reach, (0, 1))
            windows = windows[:: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]]
            bias = compress(np.moveaxis(windows, 2, -1).reshape(stream.size))

    product = linear(emit, stream, Affine(affine.scale, bias), _as_matrix(weights, get("group", 1)))
    product = product.at(product.index.T.reshape(site.shape))
    return scaled(emit, product, 1, site.constant(2, 0).reshape(-1, *(1,) * len(image)))


def _padding(site: Site, needed: list[int]) -> tuple[tuple[int, int], tuple[int, int]]:
    mode, rank = site.attributes.get("auto_pad", "NOTSET"), len(site.shape) - 2
    pads = site.attributes.get("pads", [0] * 2 * rank)
    before, after = [*pads[:rank], 0], [*pads[rank:], 0]
    if mode.startswith("SAME"):
        before = [(max(total, 0) + (mode == "SAME_LOWER")) // 2 for total in needed]
        after = [max(total, 0) - first for total, first in zip(needed, before)]
    return (before[0], before[1]), (after[0], after[1])


def _as_matrix(weights: Const, groups: int) -> Const:
    """Rows by window position, then by channel. Groups fill the diagonal blocks."""

    def rows_first(array: np.ndarray) -> list[np.ndarray]:
        return [np.moveaxis(np.concatenate([array] * groups, axis=1), 1, -1).reshape(len(array), -1).T]

    (matrix,) = layout.moved(weights, rows_first)
    assert isinstance(matrix, Const)
    outputs, per_group = weights.shape[:2]
    row_group = np.arange(len(matrix.array))[:, None] // per_group % groups
    return Const(matrix.array * (row_group == np.arange(outputs) * groups // outputs), matrix.step)
