"""Applies a row of the table to one node: finds its precision and its companions, or why it is refused.

A companion that computes something belongs to its node alone, but for the quantization of one input that several
dynamically quantized nodes share. So no path leaves a group and comes back, and groups can be merged like nodes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from torch.export import ExportedProgram
from torch.fx import Node

from edge_cts.reference.programs.queries import is_dequantize, is_getitem, is_quantization, is_quantize, sole_user
from edge_cts.reference.xnnpack_partitioner.constraints import COMMON
from edge_cts.reference.xnnpack_partitioner.rules import RULES, Precision, Support, Weights
from edge_cts.reference.xnnpack_partitioner.site import Facts, Site

NO_RULE = "XNNPACK has no rule for this operator"
NOT_ENABLED = "none of the operator's precisions is enabled"
OTHER_PRECISION = "the node's own precision is not enabled"
NOTHING_TO_GO_WITH = "it goes only with a quantized operator, and none that reads it was claimed"
WEIGHT_NOT_CONSTANT = "the weight is not constant"
BIAS_NOT_CONSTANT = "the bias is not constant"
INPUT_NOT_QUANTIZED = "the weight is quantized, but the input is not"
OUTPUT_NOT_QUANTIZED = "the weight and the input are statically quantized, but the result is not"
SHARED_DEQUANTIZE = "another node reads the same dequantized weight"
SHARED_BIAS = "another node reads the same bias, which XNNPACK quantizes once, at one node's scale"
SHARED_WITH_THE_CPU = "its dynamically quantized input is also read by a node that is refused"
PER_TENSOR_DYNAMIC = "dynamic quantization needs weights that are quantized by channel"
DYNAMIC_CONVOLUTION = "dynamic quantization covers only 2-d convolutions that are not depthwise"
TRANSPOSED_BY_CHANNEL = "a transposed convolution can be quantized only by output channel, and in one group"

_PAD = "aten.constant_pad_nd.default"
_PER_TENSOR_DEQUANTIZE = "quantized_decomposed.dequantize_per_tensor.default"
_PER_TENSOR_QUANTIZE = "quantized_decomposed.quantize_per_tensor.default"


@dataclass(frozen=True)
class Options:
    precisions: frozenset[Precision]
    force_fp32_dynamic_linear: bool

    def enabled(self, rule: Support) -> frozenset[Precision]:
        return rule.precisions & self.precisions if self.precisions else rule.precisions


class Claim(NamedTuple):
    rule: Support
    companions: Sequence[Node]


class Refusal(NamedTuple):
    reason: str


class Decisions:
    """The decision on each node of one program, made when it is first asked for."""

    def __init__(self, program: ExportedProgram, options: Options) -> None:
        facts = Facts(program)
        self._alone = cache(lambda node: _decide(node, facts, options))
        self._stays_inside = cache(self._all_readers_take_it)

    def __getitem__(self, node: Node) -> Claim | Refusal:
        decision = self._alone(node)
        if isinstance(decision, Claim) and not all(map(self._stays_inside, filter(_is_chooser, decision.companions))):
            return Refusal(SHARED_WITH_THE_CPU)
        return decision

    def _all_readers_take_it(self, chooser: Node) -> bool:
        """A dynamically quantized tensor cannot leave the delegate, so its readers go together or not at all."""
        pending, seen = [chooser], {chooser}
        while pending:
            for reader in pending.pop().users.keys() - seen:
                seen.add(reader)
                if is_getitem(reader) or is_quantization(reader) or str(reader.target) == _PAD:
                    pending.append(reader)
                elif not (isinstance(claim := self._alone(reader), Claim) and chooser in claim.companions):
                    return False
        return True


def _is_chooser(node: Node) -> bool:
    return is_quantization(node) and "choose_qparams" in str(node.target)


def _decide(node: Node, facts: Facts, options: Options) -> Claim | Refusal:
    rule = RULES.get(str(node.target))
    if rule is None or rule.companion_only:
        return Refusal(NOTHING_TO_GO_WITH if is_quantization(node) else NO_RULE)
    enabled = options.enabled(rule)
    if not enabled:
        return Refusal(NOT_ENABLED)
    site = Site(node, facts)
    for constraint in (*COMMON, *rule.constraints):
        if not constraint.holds(site):
            return Refusal(constraint.reason)
    if is_quantization(node):
        return Claim(rule, [])
    if rule.weights is not None:
        return _with_weights(site, rule, rule.weights, options)

    inputs, output = node.all_input_nodes, _quantized_output(node, rule)
    if Precision.STATIC in enabled and output and all(map(_is_static_input, inputs)):
        return Claim(rule, [*inputs, *output])
    if Precision.FP32 not in enabled:
        return Refusal(OTHER_PRECISION)
    constants = [site[name] for name in rule.constants if site[name] is not None]
    return Claim(rule, [*constants, *filter(is_getitem, node.users)])


def _with_weights(site: Site, rule: Support, names: Weights, options: Options) -> Claim | Refusal:
    enabled, constants = options.enabled(rule), site.facts.constants
    weight, transposition = _untransposed(site[names.weight], rule)
    bias = [site[names.bias]] if names.bias and site[names.bias] is not None else []
    source, padding = _unpadded(site[names.input], site)
    dynamic_input = _dynamic_input(source)
    precision = Precision.FP32
    if is_dequantize(weight):
        precision = Precision.DYNAMIC if dynamic_input else Precision.STATIC

    # In float, a product can take its weights at run time: on request, or from a dequantize that stays outside.
    if precision is Precision.FP32:
        weights_are_inputs = options.force_fp32_dynamic_linear
    else:
        weights_are_inputs = enabled == {Precision.FP32}
    if weights_are_inputs and names.may_be_inputs and Precision.FP32 in enabled:
        own_bias = [] if options.force_fp32_dynamic_linear else [node for node in bias if node in constants]
        return Claim(rule, [*own_bias, *_activation(site.node, rule)])

    if precision not in enabled:
        return Refusal(OTHER_PRECISION)
    stored = [weight] if precision is Precision.FP32 else weight.all_input_nodes
    if not constants.issuperset(stored):
        return Refusal(WEIGHT_NOT_CONSTANT)
    if not constants.issuperset(bias):
        return Refusal(BIAS_NOT_CONSTANT)
    packed = [*stored, *transposition, *bias]
    if precision is Precision.FP32:
        return Claim(rule, [*packed, *_activation(site.node, rule)])

    if reason := _unfit_quantized_weight(site, weight, precision):
        return Refusal(reason)
    if precision is Precision.DYNAMIC:
        return Claim(rule, [*packed, weight, *padding, *dynamic_input])
    if not _is_static_input(source):
        return Refusal(INPUT_NOT_QUANTIZED)
    if not (output := _quantized_output(site.node, rule)):
        return Refusal(OUTPUT_NOT_QUANTIZED)
    if not all(map(sole_user, bias)):
        return Refusal(SHARED_BIAS)
    return Claim(rule, [*packed, weight, *padding, source, *output])


def _unfit_quantized_weight(site: Site, dequantize: Node, precision: Precision) -> str | None:
    per_tensor = "per_tensor" in str(dequantize.target)
    if sole_user(dequantize) is None:
        return SHARED_DEQUANTIZE
    if precision is Precision.DYNAMIC and per_tensor:
        return PER_TENSOR_DYNAMIC
    if str(site.node.target) != "aten.convolution.default":
        return None
    shape = site.tensor("weight").shape
    inputs_per_group = shape[0] // site["groups"] if site["transposed"] else shape[1]
    if precision is Precision.DYNAMIC and (len(shape) != 4 or inputs_per_group == 1):
        return DYNAMIC_CONVOLUTION
    if site["transposed"] and not per_tensor:
        by_output_channel = "per_channel" in str(dequantize.target) and Site(dequantize, site.facts)["axis"] == 1
        return None if by_output_channel and site["groups"] == 1 else TRANSPOSED_BY_CHANNEL
    return None


def _untransposed(weight: Node, rule: Support) -> tuple[Node, list[Node]]:
    """A decomposed linear multiplies by its weight's transpose."""
    transposes = str(weight.target) == "aten.permute_copy.default" and weight.args[1] == [1, 0]
    if transposes and sole_user(weight) and rule.op in ("aten.addmm.default", "aten.mm.default"):
        return weight.all_input_nodes[0], [weight]
    return weight, []


def _unpadded(source: Node, site: Site) -> tuple[Node, list[Node]]:
    """`padding="same"` with an even kernel decomposes into zero padding, between the dequantize and the convolution."""
    pads = str(source.target) == _PAD and sole_user(source)
    if pads and str(site.node.target) == "aten.convolution.default" and not site["transposed"]:
        padding, spatial = Site(source, site.facts), 2 * (site.tensor("weight").dim() - 2)
        amounts = padding["pad"]
        plain = all(isinstance(amount, int) and amount >= 0 for amount in amounts)
        if plain and padding["value"] == 0 and not any(amounts[spatial:]):
            return padding.source, [source]
    return source, []


def _is_static_input(node: Node) -> bool:
    return str(node.target) == _PER_TENSOR_DEQUANTIZE and sole_user(node) is not None


def _dynamic_input(dequantize: Node) -> list[Node]:
    """choose_qparams -> scale and zero point -> quantize -> dequantize, or nothing."""
    if not is_dequantize(dequantize) or not is_quantize(quantize := dequantize.all_input_nodes[0]):
        return []
    parameters = quantize.all_input_nodes[1:]
    choosers = {node.all_input_nodes[0] for node in parameters if is_getitem(node)}
    chosen = len(parameters) == 2 and all(map(is_getitem, parameters)) and len(choosers) == 1
    if chosen and _is_chooser(chooser := choosers.pop()):
        return [chooser, *parameters, quantize, dequantize]
    return []


def _activation(node: Node, rule: Support) -> list[Node]:
    user = sole_user(node)
    return (
        [user] if user is not None and str(user.target) in rule.activations and len(user.all_input_nodes) == 1 else []
    )


def _quantized_output(node: Node, rule: Support) -> list[Node]:
    """The fused activation, if any, and the quantize that alone reads the result; or nothing."""
    activation = _activation(node, rule)
    user = sole_user(activation[0] if activation else node)
    return [*activation, user] if user is not None and str(user.target) == _PER_TENSOR_QUANTIZE else []
