"""A quantized model with a cache of its own, whose noise is as large as that of a real language model."""

import dataclasses
import functools

import pytest
import torch
from interpreting import Interpreting
from slipping_cache import SlippingCache
from torch import nn

from edge_cts.backends.torch_speedups import apply_speedups
from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.conformance.case import Case, Model
from edge_cts.conformance.harness import in_pieces, pipeline
from edge_cts.conformance.harness.attempts import Attempt
from edge_cts.conformance.harness.preparation import PiecesCase, prepare
from edge_cts.reference.judging.expected import OracleDisagrees
from edge_cts.reference.judging.pieces import cut
from edge_cts.reference.judging.shares import Share

WIDTH, PROMPT, STEPS, LENGTH = 32, 64, 10, 80


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(WIDTH, WIDTH, bias=False)
        self.register_buffer("cache", torch.zeros(LENGTH, WIDTH))

    def forward(self, x, hidden, positions):
        x = self.project(x)
        cache = self.cache.index_copy_(0, positions, x)
        return x + (x @ cache.T).masked_fill(hidden, -1e9).softmax(-1) @ cache


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([Attention(), Attention()])
        # As in real ones, a channel of outliers makes the steps of all the others coarse.
        self.layers[0].project.weight.data[:, 0] = 0

    def forward(self, x, positions):
        hidden = torch.arange(LENGTH) > positions[:, None]
        for layer in self.layers:
            x = layer(x, hidden, positions)
        return x


def decoder(rng=None):
    torch.manual_seed(0)
    x, positions, sizes = torch.randn(PROMPT + STEPS, WIDTH) / 2, torch.arange(PROMPT + STEPS), [PROMPT, *[1] * STEPS]
    x[:, 0] = 40
    tokens = {0: torch.export.Dim("tokens", min=1, max=LENGTH)}
    calls = list(zip(x.split(sizes), positions.split(sizes), strict=True))
    return Model(Decoder().eval(), calls, (tokens, tokens), frozenset(), prompt_tokens=PROMPT)


def case_of(build):
    return Case("model", build, tags=frozenset({"model"}))


def attempt_of(lowered, backend):
    results = pipeline.execute(lowered, backend)
    return Attempt(pipeline.conclude(lowered, lowered.parts[0], results), lowered, results)


@functools.cache
def on_xnnpack(adapter, share=None):
    apply_speedups()
    checked = PiecesCase.of(case_of(decoder), share) if share else case_of(decoder)
    return attempt_of(pipeline.lower([checked], adapter(), "8da4w", seed=0), adapter())


def test_a_cache_that_slips_at_the_ninth_step_is_lost_in_the_whole_program_and_found_in_pieces():
    whole = on_xnnpack(SlippingCache)
    assert whole.outcome.verdict == "pass" and whole.outcome.metrics["sqnr_db"] < 22
    outcome = in_pieces.judged(whole, functools.partial(on_xnnpack, SlippingCache)).outcome
    assert outcome.verdict == "wrong-result"
    assert outcome.detail.startswith("call 10, the piece that ends in matmul (layers.0)")


def test_the_real_xnnpack_is_right_in_both_shares_and_a_fault_in_the_second_counts():
    def too_large_in_the_rest(share):
        honest = on_xnnpack(XnnpackBackend, share)
        if share is Share.EVERY_CALL:
            return honest
        (first, *others), lowered = honest.results[0], honest.lowered
        results = [[dataclasses.replace(first, array=first.array * 1.05), *others]]
        return Attempt(pipeline.conclude(lowered, lowered.parts[0], results), lowered, results)

    whole = on_xnnpack(SlippingCache)  # any that passes will do
    assert in_pieces.judged(whole, functools.partial(on_xnnpack, XnnpackBackend)).outcome.verdict == "pass"
    assert "linear (layers.1.project)" in in_pieces.judged(whole, too_large_in_the_rest).outcome.detail


def test_a_wrong_piece_of_state_that_starts_undefined_blames_nobody_and_is_no_pass():
    wrong = on_xnnpack(SlippingCache, Share.EVERY_CALL)
    program = dataclasses.replace(wrong.lowered.program, undefined_state=["layers.0.cache"])
    unclear = dataclasses.replace(wrong, lowered=dataclasses.replace(wrong.lowered, program=program))
    shares = {Share.EVERY_CALL: unclear, Share.FIRST_CALL: on_xnnpack(XnnpackBackend, Share.FIRST_CALL)}
    outcome = in_pieces.judged(on_xnnpack(SlippingCache), shares.get).outcome
    assert outcome.verdict == "invalid" and "undefined" in outcome.detail


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(16, 16) for _ in range(4))
        self.register_buffer("state", torch.randn(16))

    def forward(self, x):
        for layer in self.layers[:3]:
            x = layer(x.flatten(0, 1)).tanh().view_as(x)
        y = x + self.layers[3](self.state)
        self.state[:8] = y[0, 0, :8].sin()
        return y


def recurrent(rng=None):
    torch.manual_seed(0)
    calls = [(torch.randn(2, size, 16),) for size in (5, 3, 4)]
    return Model(Recurrent().eval(), calls, ({1: torch.export.Dim("size", max=8)},), frozenset())


class Forgetting(Interpreting):
    def op_copy(self, op, arguments):
        return op(**arguments | {"src": arguments["src"] * 0.9})


def test_state_that_is_written_through_a_view_is_followed_over_calls_of_several_sizes():
    lowered = pipeline.lower([PiecesCase.of(case_of(recurrent), Share.EVERY_CALL)], Interpreting(), "fp16", seed=0)
    honest, faulty = (attempt_of(lowered, backend).outcome for backend in (Interpreting(), Forgetting()))
    assert (honest.verdict, faulty.verdict) == ("pass", "wrong-result")
    assert faulty.detail.startswith("call 2, the piece that ends in linear (layers.3)")


def test_each_piece_is_in_one_share_and_every_cache_is_followed():
    model = decoder()
    module = torch.export.export(model.module, model.inputs[0], dynamic_shapes=model.dynamic_shapes).module()
    everything, every_call, first_call = (cut(module, model.inputs, share) for share in Share)
    assert sorted(every_call.names + first_call.names) == sorted(everything.names)
    assert [len(each.calls) for each in (everything, every_call, first_call)] == [1, 1 + STEPS, 1]
    assert [len(list(each.module.buffers())) for each in (every_call, first_call)] == [2, 0]
    assert not any(buffer.any() for buffer in module.buffers())


class Counting(Decoder):
    """Its later steps take a branch that export never sees."""

    def forward(self, x, positions):
        late = not torch.compiler.is_exporting() and positions[0] >= PROMPT + 8
        return super().forward(x, positions) * (1.01 if late else 1)


def test_a_decoder_whose_later_steps_are_not_those_of_its_graph_can_judge_nobody():
    def build(rng):
        model = decoder()
        model.module.__class__ = Counting
        return model

    with pytest.raises(OracleDisagrees, match="call 10"):
        prepare(case_of(build), XnnpackBackend(), "8da4w", seed=0)
