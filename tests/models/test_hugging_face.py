"""hf: on tiny models with random weights, saved as their publishers save them."""

import json
import string

import numpy as np
import pytest
import torch
from interpreting import Interpreting
from PIL import Image

from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.pipeline import run_here
from edge_cts.conformance.models.files import users_case
from edge_cts.conformance.models.given import Given
from edge_cts.conformance.task import Metric

transformers = pytest.importorskip("transformers")

LAYERS = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
TEXT, VISION = LAYERS | {"vocab_size": 60}, LAYERS | {"image_size": 16, "patch_size": 8}
BOTH = {"d_model": 8} | {
    f"{half}_{name}": size
    for half in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 8}.items()
}
RESNET = {"model_type": "resnet", "embedding_size": 4, "hidden_sizes": [4] * 4, "depths": [1] * 4}
DETR = BOTH | {"backbone_config": RESNET, "num_queries": 5}
WHISPER = BOTH | {"vocab_size": 60, "max_source_positions": 10, "pad_token_id": 0}
TOKENS = "input_ids attention_mask"


def saved(folder, architecture, config, **changes):
    """`changes` are made in its config.json afterwards."""
    torch.manual_seed(0)
    kind = getattr(transformers, architecture)
    model = kind(kind.config_class(**config)).eval()
    model.save_pretrained(folder)
    stated = folder / "config.json"
    stated.write_text(json.dumps(json.loads(stated.read_text()) | changes))
    return model


def with_tokenizer(folder):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
    words += [f"##{letter}" for letter in string.ascii_lowercase]
    tokenizer = transformers.BertTokenizer(vocab={word: at for at, word in enumerate(words)})
    tokenizer.save_pretrained(folder)
    return tokenizer


def read(name, **given):
    return users_case(f"hf:{name}", given=Given(**given)).model(seed=0)


@pytest.mark.parametrize(
    ("architecture", "config", "inputs", "outputs"),
    [
        ("BertForMaskedLM", TEXT, f"{TOKENS} token_type_ids", "logits"),
        ("BertForQuestionAnswering", TEXT, f"{TOKENS} token_type_ids", "start_logits end_logits"),
        ("BartForSequenceClassification", BOTH | {"vocab_size": 60}, TOKENS, "logits encoder_last_hidden_state"),
        ("DetrForObjectDetection", DETR, "pixel_values pixel_mask", "logits pred_boxes"),
        ("WhisperForConditionalGeneration", WHISPER, "input_features decoder_input_ids", "logits"),
        ("CLIPModel", {"text_config": TEXT, "vision_config": VISION}, f"{TOKENS} pixel_values", "logits_per_image"),
    ],
)
def test_a_model_keeps_its_head_and_gets_all_its_inputs(tmp_path, architecture, config, inputs, outputs):
    published = saved(tmp_path, architecture, config)
    model = read(tmp_path)
    assert set(model.module.names) == set(inputs.split())
    given = dict(zip(model.module.names, model.inputs[1], strict=True))
    expected, got = published(**given), model.module(*model.inputs[1])
    for name, value in zip(outputs.split(), got, strict=False):
        torch.testing.assert_close(value, expected[name])
    assert len(got) >= sum(map(torch.is_tensor, expected.values()))
    for at in (at for at, name in enumerate(given) if name.endswith("mask")):
        assert 0 < model.inputs[1][at].sum() < model.inputs[0][at].sum() < model.inputs[0][at].numel()
    assert ("its cache" in model.left_out) == ("decoder_input_ids" in inputs) == bool(model.left_out)


class IgnoresTheMask(Interpreting):
    def load(self, program):
        run = super().load(program)
        return lambda tokens, mask, types: run(tokens, torch.ones_like(mask), types)


class RepeatsTheStart(Interpreting):
    def load(self, program):
        run = super().load(program)
        return lambda *inputs: run(*inputs)[:1] * 2


@pytest.mark.parametrize(
    ("backend", "verdict"),
    [("xnnpack", "pass"), (IgnoresTheMask(), "wrong-result"), (RepeatsTheStart(), "wrong-result")],
)
def test_the_mask_and_every_output_are_judged(tmp_path, backend, verdict):
    saved(tmp_path, "BertForQuestionAnswering", TEXT | {"initializer_range": 0.3})
    with_tokenizer(tmp_path)
    assert run_here(users_case(f"hf:{tmp_path}"), backend).verdict == verdict


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architectures": ["BertForQuestionAnswering"]}, "lack the weights qa_outputs.bias, qa_outputs.weight"),
        ({"num_hidden_layers": 2}, "lack the weights encoder.layer.1"),
        ({"intermediate_size": 4}, "does not fit the shapes of its weights encoder.layer.0"),
        ({"architectures": ["Own"], "auto_map": {"AutoModel": "own.Own"}}, "needs code of its own"),
    ],
)
def test_no_weight_is_made_up_and_no_code_is_run(tmp_path, changes, message):
    saved(tmp_path, "BertModel", TEXT, **changes)
    (tmp_path / "own.py").write_text("raise SystemExit")
    with pytest.raises(UsageError, match=message):
        read(tmp_path)


def test_a_weight_that_only_training_reads_may_be_missing(tmp_path):
    config = LAYERS | {"conv_dim": [4] * 7, "num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    saved(tmp_path, "Wav2Vec2ForCTC", config | {"mask_time_prob": 0.0}, mask_time_prob=0.1)
    assert not read(tmp_path).module.model.wav2vec2.masked_spec_embed.any()


def test_what_is_not_judged_is_named(tmp_path):
    saved(tmp_path, "BertForQuestionAnswering", TEXT, architectures=["Own"])
    (tmp_path / "modules.json").write_text('[{"type": "st.Transformer"}, {"type": "st.Pooling"}]')
    model = read(tmp_path)
    assert model.module.model.pooler is None
    assert all(part in model.left_out for part in ("Pooling", "the weights qa_outputs", "what Own adds to BertModel"))


def test_a_revision_chooses_the_files_and_a_folder_may_hold_an_at_sign(tmp_path, monkeypatch):
    for commit, architecture in (("a" * 40, "BertModel"), ("b" * 40, "BertForMaskedLM")):
        saved(tmp_path / "models--acme--tiny" / "snapshots" / commit, architecture, TEXT)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert type(read(f"acme/tiny@{'a' * 40}").module.model).__name__ == "BertModel"
    assert type(read(f"acme/tiny@{'b' * 40}").module.model).__name__ == "BertForMaskedLM"
    saved(tmp_path / "run@2", "BertModel", TEXT)
    assert len(read(tmp_path / "run@2").inputs) == 2
    for name, message in ((f"{tmp_path}@main", "no revisions"), ("acme/tiny@", "NAME@REVISION"), ("./x", "no such")):
        with pytest.raises(UsageError, match=message):
            read(name)


@pytest.mark.parametrize(("labels", "metric"), [(2, Metric.TOP_1), (1, Metric.COSINE)])
def test_lines_go_through_its_tokenizer_and_one_score_has_no_top_1(tmp_path, labels, metric):
    saved(tmp_path, "BertForSequenceClassification", TEXT | {"num_labels": labels})
    expected = with_tokenizer(tmp_path)("who", "she did", padding="max_length", max_length=128, return_tensors="pt")
    (tmp_path / "lines.txt").write_text("who\tshe did\nanother\n")
    model = read(tmp_path, data=str(tmp_path / "lines.txt"))
    (sample,) = model.task.samples()
    torch.testing.assert_close(dict(zip(model.module.names, sample.calls[0], strict=True)), dict(expected))
    assert (model.task.metric, model.task.mask) == (metric, 1)


def test_images_go_through_its_processor_and_are_labelled_by_its_names(tmp_path):
    saved(tmp_path, "ViTForImageClassification", VISION | {"id2label": {0: "dog", 1: "cat"}})
    processor = transformers.ViTImageProcessorPil(size={"height": 16, "width": 16})
    processor.save_pretrained(tmp_path)
    (cats := tmp_path / "pictures" / "cat").mkdir(parents=True)
    for name in "ab":
        Image.new("RGB", (30, 20), "orange" if name == "a" else "grey").save(cats / f"{name}.png")
    (sample,) = read(tmp_path, data=str(cats.parent)).task.samples()
    image = Image.open(sample.name)
    torch.testing.assert_close(sample.calls[0][0], processor(image, return_tensors="pt").pixel_values)
    assert sample.label.tolist() == [1]


def test_it_is_exported_for_the_sizes_of_an_npz(tmp_path):
    saved(tmp_path, "BertModel", TEXT | {"type_vocab_size": 1, "max_position_embeddings": 40})
    tokens = np.random.default_rng(0).integers(1, 60, (3, 40))
    np.savez(tmp_path / "data.npz", input_ids=tokens, attention_mask=np.ones_like(tokens))
    assert {call[0].shape for call in read(tmp_path, data=str(tmp_path / "data.npz")).inputs} == {(1, 40)}
