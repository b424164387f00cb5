"""The builders that both backends have, in floating point."""

import torch
import torch.nn.functional as F
from torch import Tensor

from edge_cts.conformance.operands import W, X, case
from edge_cts.conformance.suites.lowerings.rows import IMAGE, MATRIX, POSITIVE, Table, at, each

STATISTICS = W(4), W(4).uniform(0.0001, 0.001)


def _activations(x: Tensor) -> tuple[Tensor, ...]:
    return F.gelu(x), F.elu(x, 2.0), F.hardswish(x), F.leaky_relu(x, 0.25)


def _bilinear(x: Tensor) -> tuple[Tensor, ...]:
    doubled = F.interpolate(x, scale_factor=2, mode="bilinear")
    return doubled, F.interpolate(x, (5, 9), mode="bilinear", align_corners=True)


def _shared_weight(x: Tensor, w: Tensor) -> Tensor:
    return F.conv_transpose2d(F.conv2d(x, w), w)


# Both backends have a builder for each operator, unless it starts with the name of one.
BUILDERS: Table = {
    "convolution.default": [
        case("convolution/plain", F.conv2d, IMAGE, W(5, 4, 3, 2), W(5)),
        case("convolution/strided", F.conv2d, IMAGE, W(5, 4, 3, 2), stride=(2, 1), padding=(1, 0), dilation=(1, 2)),
        case("convolution/grouped", F.conv2d, IMAGE, W(6, 2, 3, 2), W(6), groups=2),
        case("convolution/depthwise", F.conv2d, IMAGE, W(8, 1, 3, 2), W(8), padding=1, groups=4),
        case("convolution/same_even_kernel", F.conv2d, IMAGE, W(5, 4, 2, 4), padding="same"),
        case("convolution/wide_padding", F.conv2d, IMAGE, W(5, 4, 3, 3), W(5), padding=4),
        case("convolution/line", F.conv1d, X(2, 4, 9), W(5, 4, 3), W(5), stride=2, padding=1),
        case("convolution/bias_input", F.conv2d, IMAGE, W(5, 4, 3, 2), X(5)),
        case("convolution/transposed", F.conv_transpose2d, IMAGE, W(4, 3, 3, 2), W(6), 2, (1, 0), 1, groups=2),
        case("convolution/transposed_dilated", F.conv_transpose2d, IMAGE, W(4, 3, 3, 2), W(3), 1, 0, 1, dilation=2),
        case("convolution/shared_weight", _shared_weight, IMAGE, W(4, 4, 3, 3)),
    ],
    "linear.default": [
        case("linear/plain", F.linear, X(2, 3, 5), W(4, 5), W(4)),
        case("linear/one_bias", F.linear, MATRIX, W(4, 5), W(1)),
        case("linear/vector_weight", F.linear, MATRIX, W(5)),
    ],
    "mm.default bmm.default xnnpack:addmm.default qnn:matmul.default": [
        case("linear/addmm", torch.addmm, W(4), MATRIX, W(5, 4)),
        case("linear/addmm_scaled", torch.addmm, W(4), MATRIX, W(5, 4), alpha=2, beta=3),
        case("linear/mm", torch.mm, MATRIX, W(5, 4)),
        case("linear/bmm", torch.bmm, X(2, 3, 5), X(2, 5, 4)),
        case("linear/matmul_broadcast", torch.matmul, X(2, 1, 3, 5), X(3, 5, 4)),
    ],
    "xnnpack:max_pool2d.default qnn:max_pool2d_with_indices.default": [
        case("pooling/max", F.max_pool2d, IMAGE, (3, 2), (2, 1)),
        case("pooling/max_default_stride", F.max_pool2d, IMAGE, 2),
        case("pooling/max_padded", F.max_pool2d, IMAGE.uniform(0, 3), 3, 2, 1, ceil_mode=True),
        case("pooling/max_unbatched", F.max_pool2d, X(4, 7, 6), 2, 2),
    ],
    "avg_pool2d.default qnn:adaptive_avg_pool2d.default": [
        case("pooling/average", F.avg_pool2d, IMAGE, (3, 2), (2, 1), count_include_pad=False),
        case("pooling/average_padded", F.avg_pool2d, IMAGE, 3, 2, 1, count_include_pad=False),
        case("pooling/average_divisor", F.avg_pool2d, IMAGE, 3, 2, 1, count_include_pad=False, divisor_override=9),
        case("pooling/adaptive", F.adaptive_avg_pool2d, IMAGE, (1, 3)),
    ],
    "mean.dim amax.default max.dim": [
        case("pooling/mean", torch.mean, IMAGE, (2, 3), True),
        case("pooling/amax_channels", torch.amax, IMAGE, 1, True),
        case("pooling/max_values", lambda x: x.relu().amax(3, keepdim=True), IMAGE, subject="amax"),
        case("pooling/max_along_width", lambda x: x.max(3, keepdim=True)[0], IMAGE),
        case("outside/max_along_channels", lambda x: x.max(1, keepdim=True)[0], IMAGE),
        at(case("outside/mean_of_other_axes", lambda x: (x.mean(1), x.mean((2, 3))), IMAGE), xnnpack="fp32"),
    ],
    "upsample_bilinear2d.vec": [
        case("resizing/bilinear", _bilinear, IMAGE),
        case("outside/bilinear_rounded_size", F.interpolate, IMAGE, scale_factor=1.7, mode="bilinear"),
    ],
    "_softmax.default": [
        case("softmax/last", F.softmax, IMAGE, -1),
        case("softmax/channels", F.softmax, IMAGE, 1),
        case("softmax/after_convolution", lambda x, w: F.conv2d(x, w).softmax(-1), IMAGE, W(5, 4, 3, 2)),
    ],
    "abs.default ceil.default cos.default exp.default floor.default neg.default sigmoid.default sin.default"
    " tanh.default log.default rsqrt.default sqrt.default xnnpack:pow.Tensor_Scalar": [
        case("elementwise/unary", each("abs", "ceil", "cos", "exp", "floor", "neg", "sigmoid", "sin", "tanh"), MATRIX),
        case("elementwise/positive", each("log", "rsqrt", "sqrt"), POSITIVE),
        case("elementwise/square", torch.pow, MATRIX, 2),
    ],
    "add.Tensor sub.Tensor mul.Tensor div.Tensor maximum.default minimum.default": [
        case("elementwise/binary", each("add", "sub", "mul", "div", "maximum", "minimum"), X(2, 1, 5), POSITIVE),
        case("elementwise/alpha", torch.sub, MATRIX, X(5), alpha=3),
    ],
    "relu.default hardtanh.default clamp.default": [
        case("elementwise/limits", lambda x: (x.relu(), F.hardtanh(x, -0.5, 0.75), x.clamp(max=0.25)), MATRIX),
        case("elementwise/hardtanh_default_max", F.hardtanh, MATRIX, -0.5, 1),
    ],
    "gelu.default elu.default hardswish.default prelu.default xnnpack:leaky_relu.default qnn:hardsigmoid.default": [
        case("elementwise/activations", _activations, MATRIX),
        case("elementwise/hardsigmoid", F.hardsigmoid, MATRIX),
        case("elementwise/gelu_tanh", F.gelu, MATRIX, approximate="tanh"),
        at(case("elementwise/leaky", lambda x: (F.hardswish(x), F.leaky_relu(x, 0.25)), MATRIX), xnnpack="fp32"),
        case("elementwise/selu", F.selu, MATRIX),
        at(case("elementwise/elu", F.elu, MATRIX, 2.0), since="1.6", xnnpack="fp32"),
        case("elementwise/prelu", F.prelu, X(2, 4, 3, 4), W(4)),
        case("elementwise/prelu_rank3", F.prelu, X(2, 4, 3), W(4)),
    ],
    "qnn:_native_batch_norm_legit_no_training.default": [
        case("elementwise/batch_norm", F.batch_norm, IMAGE, *STATISTICS, W(4), W(4), eps=0.001),
        case("elementwise/batch_norm_plain", F.batch_norm, IMAGE, W(4), W(4).uniform(0.5, 2)),
    ],
    "permute_copy.default view_copy.default unsqueeze_copy.default xnnpack:squeeze_copy.dim qnn:squeeze_copy.dims": [
        case("movement/permute", torch.permute, IMAGE, (2, 0, -1, 1)),
        case("movement/reshape", torch.reshape, IMAGE, (8, -1, 3)),
        case("movement/squeeze", lambda x, y: (x.squeeze(-1), y.unsqueeze(-1)), X(3, 5, 1), MATRIX),
    ],
    "slice_copy.Tensor qnn:select_copy.int qnn:split_with_sizes_copy.default qnn:unbind.int": [
        case("movement/slice", lambda x: x[:, :, -5:-1], IMAGE),
        case("movement/slice_before_start", lambda x: x[:, :, -100:3], IMAGE),
        case("movement/slice_step", lambda x: x[:, :, 1::2], IMAGE),
        case("movement/select", torch.select, IMAGE, 2, -2),
        case("movement/split", torch.split, IMAGE, [2, 5], 2),
        case("movement/unbind", torch.unbind, MATRIX, 0),
    ],
    "cat.default constant_pad_nd.default qnn:stack.default xnnpack:clone.default": [
        case("movement/cat", torch.cat, [X(3, size) for size in range(1, 8)], -1),
        case("movement/stack", torch.stack, [MATRIX, MATRIX], 1),
        case("movement/pad", F.pad, IMAGE, (1, 2, 0, 3), value=1.5),
        case("movement/two_clones", lambda x: ((y := x.relu()).clone(), y.clone()), MATRIX),
        at(case("movement/clone", torch.clone, MATRIX), xnnpack="fp32"),
    ],
    "_to_copy.default getitem xnnpack:t_copy.default": [
        case("elementwise/half_and_back", lambda x: x.abs().half().float().neg(), MATRIX),
        at(case("outside/transposed_operands", lambda x, w: F.linear(x.t(), w.t()), MATRIX, W(3, 4)), xnnpack="fp32"),
    ],
}
