"""What goes into each profile. tools/release_profiles.py turns these lists into the released JSON files.

A case is here because a product of that kind needs it, whether or not any backend passes it today. In a list,
`conv2d: plain stride_2` stands for conv2d/plain and conv2d/stride_2.
"""

from dataclasses import dataclass

FLUSH, NARROW_SUMS, NARROW_FLOATS = "flush-subnormals", "fp16-accumulation", "fp16-floats"
STATIC_SHAPES, CONTIGUOUS, NO_STATE = "static-shapes", "contiguous", "no-state"
FLOAT, STATIC = ("fp32", "fp16"), ("int8", "16a8w", "16a4w")


@dataclass(frozen=True)
class Cases:
    precisions: tuple[str, ...]
    listed: str
    may_decline: bool = False
    backend: str | None = None  # these two make them checks of that backend's passes or builders
    implementation: str | None = None


@dataclass(frozen=True)
class Draft:
    name: str
    version: int
    summary: str
    allowances: dict[str, tuple[str, ...]]
    limits: tuple[str, ...]
    cases: tuple[Cases, ...]


# An adapter declares its allowances for all precisions at once, so each is permitted where it changes nothing:
# fp16-accumulation at fp32, and fp16-floats at fp32 and fp16.
ANY = FLUSH, NARROW_SUMS, NARROW_FLOATS
# A limit is permitted where a product of that kind can live within it. An app can always hand over contiguous tensors.
ALL_LIMITS = STATIC_SHAPES, CONTIGUOUS, NO_STATE

# What must be delegated is the backbone of ResNet, MobileNet, EfficientNet and U-Net. What may be declined costs little
# on the CPU, or belongs to fewer models; but a backend that takes it must get it right.
VISION = Draft(
    "vision",
    2,
    "Convolutional classifiers, detectors and segmenters",
    dict.fromkeys(FLOAT, ANY),
    ALL_LIMITS,
    (
        Cases(
            FLOAT,
            """
            conv2d: plain kernel_1 kernel_1x5 stride_2 padding_1 padding_2x0 dilation_2 groups_two groups_depthwise
              groups_multiplier batch_one bias_none terms_1152 values_signs form_channels_last
              extent_tiles extent_pointwise extent_depthwise extent_stem extent_kernel extent_plane
            conv_transpose2d: plain stride_2 padding_1
            linear: plain bias_none features_65x33
            max_pool2d: plain kernel_3 padding_1 values_negative extent_plane
            avg_pool2d: plain
            mean: plain
            upsample_bilinear: plain corners_true
            relu: plain shape_259
            relu6: plain
            leaky_relu: slope_0.2
            hardswish: plain
            sigmoid: plain
            softmax: plain
            add: plain shapes_2x3x4x5_with_1x3x1x1
            mul: plain shapes_2x3x4x5_with_1x3x1x1
            cat: plain count_3
            pad: plain
            chain: conv+relu conv+relu6 conv+batch_norm+relu depthwise+batch_norm conv+max_pool conv+global_pool
              conv+channel_cat conv+upsample pad+strided_conv
            block: inverted_residual-plain inverted_residual-channels_last unet_level-plain classifier-plain patches
              inverted_residual-batch_one classifier-batch_one
            calls: stateless
            """,
        ),
        Cases(
            FLOAT,
            """
            conv2d: padding_same
            conv_transpose2d: groups_depthwise extent_tiles
            batch_norm: plain range_small_eps
            mean: extent_plane
            group_norm: plain
            instance_norm: plain
            max_pool2d: ceil_mode_true dilation_2
            avg_pool2d: padding_1 kernel_whole ceil_mode_true
            adaptive_avg_pool2d: plain size_3x4
            upsample_bilinear: to_size to_fraction
            upsample_nearest: plain
            pixel_shuffle: contiguous
            channel_shuffle: contiguous
            prelu: plain
            silu: plain
            hardsigmoid: plain
            gelu: plain
            softmax: dim_1
            argmax: dim_1 range_ties
            permute: plain
            slice: plain
            pad_reflect: axes_2
            chain: conv+softmax conv+channel_softmax conv+flatten conv+channel_slice
            block: squeeze_excite-plain
            """,
            may_decline=True,
        ),
    ),
)

# Sums of thousands of terms are the everyday work here, and fp16 accumulators lose most of their digits on those.
TRANSFORMER = Draft(
    "transformer",
    2,
    "Encoders and decoders, with a key-value cache",
    {"fp32": ANY, "fp16": (FLUSH, NARROW_FLOATS)},
    (STATIC_SHAPES, CONTIGUOUS),  # Its cache is state.
    (
        Cases(
            FLOAT,
            """
            linear: plain leading_1 leading_2x3 leading_2x3x4 features_65x33 bias_none terms_1152 terms_4099
              values_signs positive_terms extent_tiles extent_one_row
            bmm: plain shapes_1x1x7_by_1x7x1 shapes_2x9x65_by_2x65x17 values_signs extent_tiles
            matmul: plain
            softmax: plain shape_2x3x5 shape_259 range_late_peak
            gelu: plain shape_259
            sigmoid: plain
            tanh: plain
            add: plain shapes_2x3x4x5_with_5
            mul: plain shapes_2x3x4x5_with_5
            div: plain
            transpose: dims_m1xm2
            permute: order_1x0x2x3
            cat: dim_m1
            block: feed_forward-plain gated-plain rms_norm-plain rotary-plain attention kv_cache attention-batch_one
            calls: stateless
            long: skips
            """,
        ),
        Cases(
            FLOAT,
            """
            attention: plain lengths_1x7 mask_additive mask_boolean causal_true scale_0.7 grouped_true
              extent_keys extent_causal_few_queries extent_mask_of_keys
            block: encoder_layer-batch_one
            layer_norm: plain shape_2x768 affine_none eps_0.3 range_squares range_small_eps
            rms_norm: plain shape_2x768
            embedding: plain dtype_int32 extent_vocabulary
            gelu: approximate_tanh range_float16
            silu: plain
            rsqrt: plain
            sin: plain
            cos: plain
            mean: dim_m1
            matmul_broadcast: plain
            log_softmax: plain
            masked_fill: plain
            where: broadcast
            index_put: kv_cache
            index_copy: dim_0
            state: rows_written index_copy
            slice: dim_m1
            split: dim_m1
            reshape: plain
            argmax: plain range_ties
            topk: plain
            shared: embedding_and_linear
            """,
            may_decline=True,
        ),
        Cases(("fp32",), "softmax: values_offset spread long"),
        Cases(("fp32",), "layer_norm: values_offset  rms_norm: values_large", may_decline=True),
    ),
)

_QUANTIZED_LINEAR = """
    linear: plain leading_1 leading_2x3 leading_2x3x4 features_8x8 features_65x33 bias_none terms_1152 extent_tiles
    calls: stateless
    chain: linear+linear
    block: feed_forward-plain gated-plain
"""
# Dynamic quantization is for weights that are read once a token, so only linear layers are asked of it.
QUANTIZED = Draft(
    "quantized",
    2,
    "Integer inference, from the backend's own quantizer",
    dict.fromkeys((*STATIC, "int8-dynamic"), ANY),
    ALL_LIMITS,
    (
        Cases((*STATIC, "int8-dynamic"), _QUANTIZED_LINEAR),
        Cases(
            STATIC,
            """
            conv2d: plain kernel_1 stride_2 padding_1 padding_2x0 dilation_2 groups_two groups_depthwise
              groups_multiplier batch_one bias_none terms_1152 extent_tiles extent_depthwise
            add: plain mixed_ranges shapes_2x3x4x5_with_1x3x1x1
            mul: plain
            cat: plain mixed_ranges
            chain: conv+relu conv+relu6 conv+batch_norm+relu depthwise+batch_norm depthwise+relu conv+conv
              conv+max_pool linear+relu add_row+relu
            block: inverted_residual-plain unet_level-plain classifier-plain
            """,
        ),
        Cases(
            STATIC,
            """
            conv2d: padding_same form_channels_last
            conv1d: plain
            conv_transpose2d: plain stride_2
            bmm: plain
            max_pool2d: plain padding_1
            avg_pool2d: plain
            mean: plain
            upsample_bilinear: plain
            relu: plain
            hardswish: plain
            sigmoid: plain
            softmax: plain
            layer_norm: plain
            sub: plain
            pad: value_1.5
            chain: pad+strided_conv conv+global_pool conv+channel_cat conv+permute
            block: squeeze_excite-plain attention
            """,
            may_decline=True,
        ),
        Cases(
            ("int8-dynamic",),
            """
            linear: leading_rank0 features_1x5 features_9x1 terms_4099 form_dynamic1 zero_row
            conv2d: plain kernel_1 groups_depthwise
            chain: linear+relu
            block: kv_cache
            shared: linear_two_biases
            """,
            may_decline=True,
        ),
    ),
)

# dynamic1 varies the batch or the length, and dynamic2 two dimensions. Sizes both grow and shrink from call to call.
DYNAMIC_SHAPES = Draft(
    "dynamic-shapes",
    2,
    "One program for many batch sizes, lengths and image sizes",
    dict.fromkeys(FLOAT, ANY),
    (CONTIGUOUS, NO_STATE),
    (
        Cases(
            FLOAT,
            """
            conv2d: form_dynamic1 form_dynamic2
            conv1d: form_dynamic1 form_dynamic2
            conv_transpose2d: form_dynamic1 form_dynamic2
            linear: form_dynamic1 dynamic2
            bmm: form_dynamic1
            max_pool2d: form_dynamic1 form_dynamic2
            avg_pool2d: form_dynamic1 form_dynamic2
            mean: form_dynamic1 form_dynamic2
            softmax: form_dynamic1 form_dynamic2
            relu: form_dynamic1 form_dynamic2
            sigmoid: form_dynamic2
            gelu: form_dynamic2
            add: form_dynamic1 form_dynamic2
            mul: form_dynamic1 form_dynamic2
            cat: form_dynamic1
            permute: form_dynamic1 form_dynamic2
            chain: conv+conv-dynamic1 conv+relu-dynamic2 conv+max_pool-dynamic2 conv+batch_norm-dynamic2
              conv+global_pool-dynamic2
            block: inverted_residual-dynamic1 unet_level-dynamic1 classifier-dynamic1 feed_forward-dynamic1
              feed_forward-dynamic2 gated-dynamic2
            growth: linear conv depthwise_batch from_the_largest
            calls: many_sizes
            """,
        ),
        Cases(
            FLOAT,
            """
            matmul: form_dynamic1
            mm: form_dynamic1
            batch_norm: form_dynamic2
            layer_norm: form_dynamic1
            group_norm: form_dynamic1
            adaptive_avg_pool2d: form_dynamic1
            upsample_bilinear: form_dynamic1
            upsample_nearest: form_dynamic1
            prelu: form_dynamic1
            div: form_dynamic2
            sum: form_dynamic1
            argmax: form_dynamic1
            pad: form_dynamic1 form_dynamic2
            slice: form_dynamic1
            flatten: dynamic1 dynamic2
            unsqueeze: form_dynamic2
            chain: conv+reshape-dynamic1 conv+slice-dynamic1 conv+channel_cat-dynamic2 conv+pad-dynamic2
            block: squeeze_excite-dynamic1 rms_norm-dynamic2 rotary-dynamic2
            growth: pools attention partitions
            """,
            may_decline=True,
        ),
    ),
)

# Masks bring infinities into softmax and arithmetic. A NaN must reach the output, or a model that has diverged gives
# plausible numbers.
NONFINITE = Draft(
    "nonfinite",
    2,
    "Infinities and NaN, treated as PyTorch treats them",
    dict.fromkeys(FLOAT, ANY),
    ALL_LIMITS,
    (
        Cases(
            FLOAT,
            """
            softmax: masked
            add: values_infinite values_nan
            sub: values_infinite values_nan
            mul: values_infinite values_nan
            div: values_infinite values_nan
            relu: values_infinite values_nan
            sigmoid: values_infinite values_nan
            tanh: values_infinite values_nan
            clamp: values_nan
            permute: values_nan
            """,
        ),
        Cases(
            FLOAT,
            """
            log_softmax: masked
            masked_fill: infinity
            pad: value_minf
            where: values_nan
            maximum: values_infinite values_nan
            minimum: values_infinite values_nan
            relu6: values_infinite values_nan
            leaky_relu: values_infinite values_nan
            hardtanh: values_nan
            hardswish: values_nan
            hardsigmoid: values_infinite values_nan
            gelu: values_nan
            silu: values_nan
            abs: values_infinite values_nan
            neg: values_infinite values_nan
            exp: values_infinite values_nan
            log: values_infinite values_nan
            sqrt: values_infinite values_nan
            rsqrt: values_infinite values_nan
            reciprocal: values_infinite
            sum: values_infinite
            amax: values_infinite values_nan
            argmax: values_infinite values_nan
            eq: values_nan
            ne: values_nan
            lt: values_nan
            ge: values_nan
            """,
            may_decline=True,
        ),
        Cases(("fp32",), "isnan: plain  isinf: plain  nan_to_num: plain", may_decline=True),
    ),
)

# Every compiler fuses, folds and changes layouts, so the first two lists judge that by its results, on any backend.
# Where the suite can watch a backend's own passes and builders, those that common models reach are checked one by one
# as well. A pass need not fire, and a later ExecuTorch may drop it; one that runs must keep the result.
PASSES = Draft(
    "passes",
    2,
    "Fusion, constant folding and changes of layout",
    dict.fromkeys(FLOAT, ANY),
    ALL_LIMITS,
    (
        Cases(
            FLOAT,
            """
            chain: conv+batch_norm conv+plain_batch_norm depthwise+batch_norm deconv+batch_norm conv+batch_norm+relu
              conv+relu conv+hardtanh conv+clamp conv+hardtanh+relu linear+relu add_row+relu pad+strided_conv
              value_pad+strided_conv pad+max_pool permute+conv conv+permute conv+add_row conv+linear
            shared: conv_two_strides linear_two_biases bias_two_linears equal_weights_two_biases
            """,
        ),
        Cases(
            FLOAT,
            """
            chain: linear+batch_norm-rank2 linear+batch_norm grouped_deconv+batch_norm conv+relu+batch_norm
              conv1d+batch_norm-rank3 divide+relu conv+softmax conv+reshape conv+channel_cat conv+slice conv+prelu
              conv+channel_pad conv+channel_max conv+conv-channels_last
            shared: conv_two_batch_norms conv_with_and_without_batch_norm conv_output_two_batch_norms conv_and_deconv
              conv1d_twice linear_and_transposed constant_in_two_layouts equal_weights_two_shapes computed_weight
              sliced_weight
            state: linear_weight_incremented conv_weight_overwritten batch_norm_mean_incremented factor_incremented
            """,
            may_decline=True,
        ),
        Cases(
            ("fp32",),
            """
            passes/xnnpack/FuseBatchNormPass: fires/conv fires/linear fires/deconv fires/shared_weight
              outside/other_axis outside/second_reader
            passes/xnnpack/DecomposeBatchNorm: fires/image fires/twice
            passes/xnnpack/FuseActivationPass: fires/conv_relu fires/add_hardtanh fires/stacked outside/second_reader
            passes/xnnpack/ChannelsLastTaggedReshapePass: fires/conv fires/residual fires/cat_and_slice fires/linear
              fires/channels_last_input fires/softmax
            passes/xnnpack/RemoveRedundantCopyPass: fires/there_and_back outside/needed_copies
            passes/xnnpack/DecomposeConcatenate: fires/six
            passes/xnnpack/Conv1dUnsqueezePass: fires/strided
            passes/xnnpack/XNNPACKRemoveCloneOpsTransform: fires/between_operators
            passes/xnnpack/RemoveGetItemPass: fires/max_values
            """,
            True,
            "xnnpack",
            "pipeline",
        ),
        Cases(
            ("fp16",),
            """
            passes/qnn/LayoutTransform: fires/residual fires/cat_and_mean fires/constant fires/after_layer_norm
              outside/softmax_over_the_last_axis
            passes/qnn/FuseConsecutiveTranspose: fires/two_permutes fires/with_the_layouts outside/parted
            passes/qnn/FuseConsecutiveCast: fires/widening outside/through_integers
            passes/qnn/CanonicalizeConv: fires/conv1d fires/dilated_deconv
            passes/qnn/DecomposeScaledDotProductAttention: fires/masked fires/causal_and_scaled
            passes/qnn/DecomposeBinaryAlpha: fires/add_and_sub
            passes/qnn/DecomposeAddmm: fires/scaled
            passes/qnn/LiftConstantScalarOperands: fires/arithmetic
            passes/qnn/ExpandBroadcastTensorShape: fires/lower_rank
            passes/qnn/FixedLinearKeepDim: fires/rank3
            passes/qnn/RecomposePadMaxPool2d: fires/padded
            passes/qnn/RemoveRedundancy: fires/clone_and_expand outside/real_expand
            passes/qnn/I64toI32: fires/embedding fires/argmax
            """,
            True,
            "qnn",
            "pipeline",
        ),
        *(
            Cases(
                (precision,),
                f"""
                lowerings/{backend}/convolution: plain strided grouped depthwise transposed
                lowerings/{backend}/linear: plain bmm
                lowerings/{backend}/pooling: max average mean
                lowerings/{backend}/softmax: last
                lowerings/{backend}/elementwise: binary limits activations
                lowerings/{backend}/movement: permute pad
                """,
                True,
                backend,
                "builders",
            )
            for backend, precision in (("xnnpack", "fp32"), ("qnn", "fp16"))
        ),
    ),
)

# The linear layers hold nearly all of a decoder's weights, so they are all that is asked of its quantizer.
LANGUAGE_MODEL = Draft(
    "language-model",
    1,
    "Decoders of real widths and vocabularies, over many steps",
    {"fp32": ANY, "fp16": (FLUSH, NARROW_FLOATS), "8da4w": ANY},
    (CONTIGUOUS,),  # Prompts have any length.
    (
        Cases(
            (*FLOAT, "8da4w"),
            "language: logits tied projection-one_token projection-prompt gated decoding prompt_in_parts layer",
        ),
        Cases(FLOAT, "language: rms_norm rotary grouped_attention  softmax: range_late_peak"),
        Cases(
            FLOAT,
            """
            language: embedding
            embedding: extent_vocabulary
            attention: extent_width extent_shared_heads extent_causal_few_queries
            rms_norm: range_squares range_small_eps
            silu: range_float16
            index_put: extent_cache
            integer: item-cache_position
            calls: ring
            argmax: extent_long range_ties
            topk: extent_long
            """,
            may_decline=True,
        ),
    ),
)

# Two programs at once are left out: no device runner can show that, so no target could be conformant.
RUNTIME = Draft(
    "runtime",
    1,
    "Threads, methods, long runs, long graphs and control flow",
    dict.fromkeys(FLOAT, ANY),
    (STATIC_SHAPES, CONTIGUOUS),  # Long runs and methods are about state.
    (
        Cases(
            FLOAT,
            """
            calls: stateless recurrent
            threads: linear linear_one_row bmm conv depthwise_and_pool elementwise
            methods: equal_shapes shared_weights shared_state
            long: skips partitions all_alive
            relaid: conv linear
            """,
        ),
        Cases(
            FLOAT,
            """
            calls: ring
            threads: reductions softmax_and_norm
            long: views mixed_sizes
            control: cond-two_in_a_row cond-nested cond-between_layers cond-state map-linear map-dynamic scan-recurrent
              while_loop-counted
            integer: slice_start item-window
            """,
            may_decline=True,
        ),
        Cases(("fp32",), "distribution: rand randn bernoulli dropout", may_decline=True),
    ),
)

DRAFTS = VISION, TRANSFORMER, QUANTIZED, DYNAMIC_SHAPES, NONFINITE, PASSES, LANGUAGE_MODEL, RUNTIME
