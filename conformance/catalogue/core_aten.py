"""Core ATen overloads that torch's Python functions reach only through a decomposition, called directly."""

from collections.abc import Iterator
from typing import Any

import torch

from edge_cts.conformance.case import Case
from edge_cts.conformance.catalogue.inputs import USUAL, running
from edge_cts.conformance.operands import Dynamic, W, X, case

aten = torch.ops.aten

# The overloads that no case's exported graph holds, and why.
UNREACHED = {
    **dict.fromkeys(
        (
            *("_adaptive_avg_pool2d_backward", "avg_pool2d_backward", "convolution_backward"),
            *("embedding_dense_backward", "max_pool2d_with_indices_backward", "native_group_norm_backward"),
            "native_layer_norm_backward",
        ),
        "a gradient, which inference does not compute",
    ),
    **dict.fromkeys(
        ("sym_is_contiguous", "sym_numel", "sym_storage_offset", "sym_stride.int"),
        "a question about strides or sizes, which export answers itself",
    ),
}


def cases() -> Iterator[Case]:
    image, volume, channel = X(*USUAL), X(1, 2, 4, 5, 6), W(3)
    statistics = running(channel), running(channel.uniform(0.5, 2))
    bags = W(11, 6), X(8).integers(0, 11), X(3).exactly([0, 2, 5]).of(torch.int64)
    whole = X(4, 5).integers(-9, 10, torch.int32)
    calls: dict[str, tuple[Any, ...]] = {
        "_softmax": (image, -1, False),
        "_log_softmax": (image, 1, False),
        "_adaptive_avg_pool2d": (image, [2, 3]),
        "_adaptive_avg_pool3d": (volume, [2, 2, 3]),
        "_cdist_forward": (X(3, 5), X(4, 5), 2.0, None),
        "_pdist_forward": (X(5, 4),),
        "constant_pad_nd": (image, [1, 2], 0.5),
        "reflection_pad1d": (X(2, 3, 5), [2, 1]),
        "reflection_pad2d": (image, [2, 1, 0, 2]),
        "reflection_pad3d": (volume, [2, 1, 0, 2, 1, 1]),
        "replication_pad2d": (image, [2, 1, 0, 2]),
        "replication_pad3d": (volume, [2, 1, 0, 2, 1, 1]),
        "grid_sampler_2d": (image, X(2, 3, 6, 2).uniform(-1, 1), 0, 0, False),
        "max_pool3d_with_indices": (volume, [2, 2, 2]),
        "any": (X(4, 5).mask(),),
        "any.dims": (X(4, 3, 2).among(1, *[0] * 11).of(torch.bool), [0, 2]),
        "clamp.Tensor": (image, X(5).uniform(-1, 0), X(5).uniform(0, 1)),
        "mean": (X(4, 5).uniform(0, 1),),
        "prod": (X(3, 3).uniform(0.5, 1.5),),
        "prod.dim_int": (X(4, 3).uniform(0.5, 1.5), 1),
        "var.correction": (image, [1]),
        "pow.Scalar": (1.5, image),
        "pow.Tensor_Tensor": (X(4, 5).uniform(0.5, 2), X(4, 5)),
        "scatter.value": (X(4, 5), 0, X(2, 5).integers(0, 4), 1.5),
        "squeeze.dims": (X(2, 1, 4, 1), [1, 3]),
        "var.dim": (image, [1]),
        "div.Scalar_mode": (whole, 4),
        **{f"{name}.Scalar": (image, 1.5) for name in ("add", "sub", "mul", "div")},
        **{f"{name}.Scalar": (whole, 3) for name in ("eq", "ne", "lt", "le", "gt", "ge", "fmod", "remainder")},
        **{f"bitwise_{name}.Tensor": (whole, whole) for name in ("and", "or", "xor")},
    }
    for name, arguments in calls.items():
        options: dict[str, Any] = {"rounding_mode": "trunc"} if name.endswith("_mode") else {}
        yield case(f"aten/{name}", _overload(name), *arguments, **options)
    # Their other results are statistics for training, whose shapes PyTorch leaves open.
    firsts: dict[str, tuple[Any, ...]] = {
        "native_layer_norm": (image, [5], W(5), W(5), 1e-5),
        "native_group_norm": (image, channel, channel, 2, 3, 20, 1, 1e-5),
        "_native_batch_norm_legit": (image, channel, channel, *statistics, False, 0.1, 1e-5),
        "_native_batch_norm_legit.no_stats": (image, channel, channel, True, 0.1, 1e-5),
        "_native_batch_norm_legit_no_training": (image, channel, channel, *statistics, 0.1, 1e-5),
        "_embedding_bag": bags,
    }
    for name, arguments in firsts.items():
        yield case(f"aten/{name}", lambda *given, op=name: _overload(op)(*given)[0], *arguments, tags=["alone"])
    yield case("aten/arange.start_step", lambda x: x + torch.arange(1, 11, 2), whole, subject="arange")
    yield case("aten/native_dropout", lambda x: aten.native_dropout(x, 0.5, False)[0], image)
    yield case("aten/_to_copy", aten._to_copy.default, whole, dtype=torch.int64)
    yield case(
        "aten/_local_scalar_dense",
        lambda x, n: x * aten._local_scalar_dense(n),
        image,
        X().integers(1, 9),
        tags=["alone"],
    )
    yield case("aten/sym_size.int", lambda x: x.reshape(x.shape[0], -1), X(Dynamic("rows", (3, 5, 2)), 2, 3))
    yield case(
        "aten/atan2.out",
        lambda x, y: torch.atan2(x, y, out=torch.empty_like(x)),
        image,
        image,
        subject="atan2",
        tags=["alone", "unquantized"],
    )
    yield case("aten/resize_", lambda x: x.clone().resize_(3, 4), X(4, 3), tags=["alone"])
    fourier: dict[str, Any] = {"tags": ["float32", "alone"]}
    yield case("aten/_fft_r2c", lambda x: torch.view_as_real(aten._fft_r2c(x, [1], 0, True)), X(3, 16), **fourier)
    yield case("aten/_fft_c2r", lambda x: aten._fft_c2r(torch.view_as_complex(x), [1], 2, 16), X(3, 9, 2), **fourier)


def _overload(name: str) -> Any:
    packet, _, overload = name.partition(".")
    return getattr(getattr(aten, packet), overload or "default")
