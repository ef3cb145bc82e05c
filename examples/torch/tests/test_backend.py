"""What the sweep of all architectures does not ask of the backend of transformers."""

import runpy

import nadaraya_torch.transformers as backend
import pytest
import tiny
import torch
import transformers as tf
from nadaraya_torch._masks import create_mask
from torch.testing import assert_close
from transformers.masking_utils import eager_mask

TOKENS = torch.arange(4, 28).view(2, 12)


def both(architecture, **changes):
    return [tiny.build(architecture, kind, **changes) for kind in ("nadaraya", "eager")]


def assert_near(got, wanted):
    assert_close(got, wanted, rtol=0, atol=1e-4 * wanted.abs().max().item())


@pytest.mark.parametrize(
    ("architecture", "argument"),
    [
        ("gemma2", "softcap"),
        ("gpt_oss", "s_aux"),
        ("deepseek_v32", "indices"),
        ("minimax_m3_vl_text", "block_indices"),
        ("t5", "position_bias"),
    ],
)
def test_an_argument_matters_and_every_gradient_matches(architecture, argument, monkeypatch):
    def run(model):
        extra = {"decoder_input_ids": TOKENS} if architecture == "t5" else {}
        return model(TOKENS, **extra)[0]

    ours, eager = both(architecture)
    got, wanted = run(ours), run(eager)
    assert_near(got, wanted)
    for out in (got, wanted):
        out.sin().sum().backward()
    for a, b in zip(ours.parameters(), eager.parameters(), strict=True):
        assert (a.grad is None) == (b.grad is None)
        if b.grad is not None:
            assert_close(a.grad, b.grad, rtol=0, atol=1e-3 * b.grad.abs().max().item())
    monkeypatch.setitem(
        tf.AttentionInterface._global_mapping,
        "nadaraya",
        lambda *arguments, **options: backend.attention_forward(
            *arguments, **options | {argument: None}
        ),
    )
    assert (run(ours) - wanted).abs().max() > 1e-2 * wanted.abs().max()


@pytest.mark.parametrize("value", [torch.ones(4), 0, False])
def test_an_unknown_argument_is_refused(value):
    model = tiny.build("llama", "nadaraya")
    with pytest.raises(NotImplementedError, match="LlamaAttention passes head_mask"):
        model(TOKENS, head_mask=value)
    model(TOKENS, head_mask=None, labels=TOKENS, token_type_ids=TOKENS, num_items_in_batch=3)


def test_all_that_a_tokenizer_returns_can_be_passed():
    ours, eager = both("llama")
    names = "special_tokens_mask", "offset_mapping", "length", "overflow_to_sample_mapping"
    assert_near(ours(TOKENS, **dict.fromkeys(names, TOKENS)).logits, eager(TOKENS).logits)


def test_a_boolean_mask_of_four_axes_hides_keys():
    ours, eager = both("llama")
    visible = torch.ones(2, 1, 12, 12, dtype=torch.bool).tril(3)
    assert_near(ours(TOKENS, visible).logits, eager(TOKENS, visible.float().log()).logits)


@pytest.mark.parametrize("architecture", ["bloom", "falcon", "mpnet"])
def test_a_model_with_its_own_attention_is_refused(architecture):
    with pytest.raises(ValueError, match=rf"\({architecture}\) does not support nadaraya"):
        tiny.build(architecture, "nadaraya")


def test_a_decoder_that_would_see_the_future_without_a_mask_is_refused():
    ours, eager = (tiny.build("moshi", kind) for kind in ("nadaraya", "eager"))
    with pytest.raises(ValueError, match="MoshiAttention needs an attention_mask"):
        ours(TOKENS)
    assert_near(*(model(TOKENS, torch.ones_like(TOKENS)).logits for model in (ours, eager)))


def test_an_older_transformers_is_refused(monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda _: "5.0.0")
    with pytest.raises(ImportError, match="transformers>=5.17"):
        runpy.run_path(backend.__file__)


def test_the_other_parts_of_a_composite_can_be_named():
    with pytest.raises(ValueError, match="GraniteSpeech.* does not support nadaraya"):
        tiny.build("granite_speech", "nadaraya")
    ours, eager = (tiny.build("granite_speech", x) for x in ({"text_config": "nadaraya"}, "eager"))
    assert ours.config.text_config._attn_implementation == "nadaraya"
    assert_near(ours(TOKENS).logits, eager(TOKENS).logits)


def test_a_request_for_the_weights_gets_a_warning_as_under_sdpa(monkeypatch):
    said = []
    monkeypatch.setattr(backend._logger, "warning_once", said.append)
    assert tiny.build("llama", "nadaraya")(TOKENS, output_attentions=True).attentions == ()
    assert "output_attentions" in said[0]


def test_packed_sequences_and_a_bidirectional_decoder():
    ours, eager = both("llama")
    for options in ({"position_ids": TOKENS[:1] % 4, "use_cache": False}, {"is_causal": False}):
        assert_near(ours(TOKENS, **options).logits, eager(TOKENS, **options).logits)


def test_a_layer_of_ones_own_may_be_causal_without_a_mask():
    layer, zeros = torch.nn.Module(), torch.zeros(1, 1, 3, 1)
    layer.is_causal, values = True, torch.tensor([10.0, 20.0, 60.0]).view_as(zeros)
    for indices, wanted in ((None, [10, 15, 30]), (torch.tensor([[[0, 2]] * 3]), [10, 10, 35])):
        out, _ = backend.attention_forward(layer, zeros, zeros, values, None, indices=indices)
        assert out.flatten().tolist() == wanted


@pytest.mark.parametrize("architecture", ["deepseek_v32", "glm_moe_dsa", "minimax_m3_vl_text"])
def test_a_sparse_model_runs_on_its_lists(architecture, monkeypatch):
    lists, attend = [], backend.scaled_dot_product_attention

    def spy(*arguments, **options):
        lists.append(options["block_indices"])
        return attend(*arguments, **options)

    monkeypatch.setattr(backend, "scaled_dot_product_attention", spy)
    ours, eager = both(architecture)
    tokens = TOKENS.repeat(1, 5)
    got, wanted = ours(tokens, use_cache=True), eager(tokens, use_cache=True)
    assert lists[-1] is not None
    assert_near(got.logits, wanted.logits)
    for out in (got, wanted):
        out.logits.sin().sum().backward()
    assert_near(*(model.get_input_embeddings().weight.grad for model in (ours, eager)))
    assert_near(
        ours(TOKENS[:, :1], past_key_values=got.past_key_values).logits,
        eager(TOKENS[:, :1], past_key_values=wanted.past_key_values).logits,
    )
    assert lists[-1] is not None


def test_dropout_is_on_in_training_alone():
    model = tiny.build("llama", "nadaraya", attention_dropout=0.5)
    assert torch.equal(model(TOKENS).logits, model(TOKENS).logits)
    assert not torch.equal(model.train()(TOKENS).logits, model(TOKENS).logits)


def test_a_causal_mask_is_written_only_for_a_model_that_uses_it():
    sizes = {"batch_size": 2, "q_length": 5, "kv_length": 5, "allow_is_causal_skip": True}
    mask, wanted, x = create_mask(**sizes), eager_mask(**sizes), torch.randn(2, 2, 5, 4)
    for is_changed in (False, True):
        got, _ = backend.attention_forward(torch.nn.Module(), x, x, x, mask)
        assert_close(
            got.transpose(1, 2), torch.nn.functional.scaled_dot_product_attention(x, x, x, wanted)
        )
        assert mask.numbers.shape == (mask.shape if is_changed else ())
        mask[..., 3] = wanted[..., 3] = 0


@pytest.mark.parametrize("architecture", ["llama", "doge"])  # The second reads its mask.
@pytest.mark.filterwarnings("ignore")
def test_a_compiled_model_and_compiled_layers(architecture):
    ours, eager = both(architecture)
    wanted = eager(TOKENS).logits
    assert_near(torch.compile(ours, backend="aot_eager", fullgraph=True)(TOKENS).logits, wanted)
    for layer in ours.model.layers:
        layer.compile(backend="aot_eager", fullgraph=True)
    assert_near(ours(TOKENS, use_cache=False).logits, wanted)
