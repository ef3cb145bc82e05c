"""Real checkpoints with padded batches, on our attention and on transformers' `eager`."""

import nadaraya_torch.transformers
import pytest
import torch
import transformers as tf
from torch.testing import assert_close

TEXTS = ["The capital of France is", "Once upon a time, in a town at the foot of a hill, there was"]


@pytest.fixture(autouse=True)
def counts_our_calls(monkeypatch):
    """A model that fell back on its own attention would match too."""
    calls = []
    ours = nadaraya_torch.transformers.scaled_dot_product_attention
    monkeypatch.setattr(
        nadaraya_torch.transformers,
        "scaled_dot_product_attention",
        lambda *arguments, **options: calls.append(1) or ours(*arguments, **options),
    )
    yield
    assert calls


def both(kind, name):
    return [
        kind.from_pretrained(name, attn_implementation=attention, dtype=torch.float32)
        for attention in ("nadaraya", "eager")
    ]


def padded(name, side):
    tokenizer = tf.AutoTokenizer.from_pretrained(name, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer(TEXTS, padding=True, return_tensors="pt")


def assert_near(got, wanted):
    assert_close(got, wanted, rtol=0, atol=2e-5 * wanted.abs().max().item())


@torch.no_grad()
def assert_same_logits(models, **inputs):
    assert_near(*(model(**inputs).logits for model in models))


def assert_same_tokens(models, **inputs):
    got, wanted = (model.generate(**inputs, max_new_tokens=24, do_sample=False) for model in models)
    assert got.tolist() == wanted.tolist()


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_a_decoder(name):
    models, batch = both(tf.AutoModelForCausalLM, name), padded(name, "left")
    assert_same_logits(models, **batch)
    assert_same_tokens(models, **batch)
    assert_same_tokens(models, input_ids=batch.input_ids[1:], cache_implementation="static")
    for model in models:
        model(**padded(name, "right"), labels=padded(name, "right").input_ids).loss.backward()
    assert_near(*(torch.cat([p.grad.flatten() for p in model.parameters()]) for model in models))


def test_an_encoder():
    name = "google-bert/bert-base-uncased"
    assert_same_logits(both(tf.AutoModelForMaskedLM, name), **padded(name, "right"))


def test_an_encoder_and_decoder_with_a_position_bias():
    name = "google-t5/t5-small"
    models, batch = both(tf.AutoModelForSeq2SeqLM, name), padded(name, "right")
    assert_same_logits(models, **batch, decoder_input_ids=batch.input_ids[:, :5])
    assert_same_tokens(models, **batch)


def test_a_vision_model():
    models = both(tf.AutoModelForImageClassification, "google/vit-base-patch16-224")
    assert_same_logits(models, pixel_values=torch.rand(2, 3, 224, 224))


def test_a_speech_model():
    models = both(tf.AutoModelForSpeechSeq2Seq, "openai/whisper-tiny")
    sounds = [torch.arange(samples).mul(0.2).sin().numpy() for samples in (16000, 40000)]
    features = tf.AutoFeatureExtractor.from_pretrained("openai/whisper-tiny")
    batch = features(sounds, sampling_rate=16000, return_attention_mask=True, return_tensors="pt")
    assert_same_logits(models, **batch, decoder_input_ids=torch.tensor([[50258, 50259, 50359]] * 2))
    assert_same_tokens(models, **batch, language="en")
