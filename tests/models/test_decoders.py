"""Decoders with a static cache, on tiny models with random weights."""

import copy
from dataclasses import replace

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.utils._python_dispatch import TorchDispatchMode

from edge_cts.backends.base import Node, Program
from edge_cts.backends.four_bits import quantize_in_groups
from edge_cts.backends.torch_speedups import apply_speedups
from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.conformance.case import Case
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.harness.evaluation.scores import scores_of
from edge_cts.conformance.models import prose
from edge_cts.conformance.models.decoders import DECODE_STEPS, NoStaticCache, is_decoder, load_decoder
from edge_cts.conformance.models.given import Given

SPLIT = pre_tokenizers.Whitespace()
WORDS = ["?", "<s>", *sorted({word for word, _ in SPLIT.pre_tokenize_str(prose.PROMPT)})]
TINY = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 1, "initializer_range": 0.2}
LLAMA = transformers.LlamaConfig(**TINY, intermediate_size=32, num_attention_heads=2, num_key_value_heads=1)
GPT2 = transformers.GPT2Config(**TINY, num_attention_heads=2, max_position_embeddings=24)


def decoder(config, data=None):
    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "?"))
    words.pre_tokenizer = SPLIT
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(copy.deepcopy(config))
    return load_decoder(model, transformers.PreTrainedTokenizerFast(tokenizer_object=words), Given(data=data))


def case_of(config):
    return Case("decoder", lambda rng: replace(decoder(config), settings=frozenset()), tags=frozenset({"model"}))


def test_gpt2_passes_on_the_real_xnnpack_with_all_its_weights_in_four_bits():
    apply_speedups()
    backend = XnnpackBackend()
    lowered = pipeline.lower([case_of(GPT2)], backend, "8da4w", seed=0)
    assert [call[0].shape[1] for call in lowered.calls] == [8, *[1] * DECODE_STEPS]
    assert pipeline.conclude(lowered, lowered.parts[0], pipeline.execute(lowered, backend)).verdict == "pass"
    assert [node.delegated for node in lowered.program.nodes if node.op == "aten.linear.default"] == [True] * 5
    assert b"embedding_4bit" in lowered.program.files["model.pte"]


class WritesOneOff(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten.index_copy_.default:
            args = *args[:2], args[2] + 1, args[3]
        return op(*args, **kwargs or {})


class Slipping(XnnpackBackend):
    """Runs the graph in PyTorch. From the decode step `slips_at` on, it writes the cache one position off."""

    slips_at = DECODE_STEPS + 1

    def lower(self, module, inputs, dynamic_shapes, precision):
        self.graph = torch.export.export(module, inputs, dynamic_shapes=dynamic_shapes).module(check_guards=False)
        quantized = quantize_in_groups(self.graph) if precision == "8da4w" else None
        return Program("eager", {}, [Node("aten.linear.default", True)], copy.deepcopy(quantized))

    def load(self, program):
        graph, steps = copy.deepcopy(self.graph), iter(range(DECODE_STEPS + 1))

        def run(*inputs):
            if next(steps) < self.slips_at:
                return graph(*inputs)
            with WritesOneOff():
                return graph(*inputs)

        return run


@pytest.mark.parametrize("precision", ["fp32", "8da4w"])
def test_a_cache_that_is_written_one_position_off_from_the_ninth_step_is_caught(precision):
    backend = Slipping()
    lowered = pipeline.lower([case_of(LLAMA)], backend, precision, seed=0)
    assert pipeline.conclude(lowered, lowered.parts[0], pipeline.execute(lowered, backend)).verdict == "pass"
    backend.slips_at = 9
    outcome = pipeline.conclude(lowered, lowered.parts[0], pipeline.execute(lowered, backend))
    assert outcome.verdict == "wrong-result" and int(outcome.detail.split(",")[0].removeprefix("call ")) >= 10


def test_every_token_of_a_text_but_the_first_is_predicted_once(tmp_path):
    (tmp_path / "text.txt").write_text("\r\n".join(WORDS[2:]), encoding="utf-8-sig")
    samples = list(decoder(GPT2, str(tmp_path / "text.txt")).task.samples())
    assert len(samples) > 1
    assert [int(token) for each in samples for token in each.calls[0][0][0]] == list(range(2, len(WORDS) - 1))
    assert [int(token) for each in samples for token in each.label] == list(range(3, len(WORDS)))


def test_a_window_scores_the_loss_that_transformers_gives():
    model = decoder(GPT2)
    sample = next(iter(model.task.samples()))
    tokens = torch.cat([sample.calls[0][0][0], sample.label[-1:]])[None]
    with torch.no_grad():
        outputs = [[model.module(*sample.calls[0]).numpy()]]
        loss = model.module.model(tokens[:, :-1], labels=tokens[:, :-1], shift_labels=tokens[:, 1:]).loss
    scores = scores_of(model.task.metric, outputs, outputs, sample.label, 1, None)
    assert scores.values @ scores.weights / scores.weights.sum() == pytest.approx(float(loss), rel=1e-4)


def test_a_decoder_whose_state_is_no_keys_and_values_says_so():
    with pytest.raises(NoStaticCache, match="not the keys and values"):
        decoder(transformers.MambaConfig(**TINY))


def test_the_tokenizer_of_another_model_is_refused():
    with pytest.raises(UsageError, match="tokenizer"):
        decoder(transformers.GPT2Config(**TINY | {"vocab_size": 8}, num_attention_heads=2))


def test_only_a_causal_language_model_is_a_decoder():
    assert is_decoder(transformers.GPT2Config(architectures=["GPT2LMHeadModel"]))
    assert not is_decoder(transformers.GPT2Config(architectures=["GPT2ForSequenceClassification"]))
    assert not is_decoder(transformers.BertConfig(architectures=["BertForMaskedLM"]))
