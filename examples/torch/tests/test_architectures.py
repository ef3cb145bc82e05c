"""Every architecture of transformers matches `eager`, or is refused by name."""

import collections
import copy
import functools
import re
from collections.abc import Mapping
from unittest import mock

import nadaraya_torch.transformers as backend
import numpy as np
import pytest
import tiny
import torch
import transformers as tf
from torch.testing import assert_close

ARCHITECTURES = sorted(tf.CONFIG_MAPPING.keys())
MOST_TO_RUN, MOST_TO_TRAIN = 30_000_000, 5_000_000  # parameters
# Their masks work only as booleans.
BROKEN_UNDER_EAGER = (
    "gemma4_audio nemotron3_5_asr nemotron_asr_streaming nemotron_asr_streaming_encoder"
)
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def offline_on_one_thread(monkeypatch):
    """A few default configurations would fetch another one from the hub."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def numbers_in(x):
    if isinstance(x, torch.Tensor):
        return [x.detach().clone()] if x.is_floating_point() else []
    if isinstance(x, Mapping):
        x = [part for name, part in x.items() if "attentions" not in name]
    return [y for part in x for y in numbers_in(part)] if isinstance(x, list | tuple) else []


@torch.no_grad()
def infer(model, **inputs):
    return numbers_in(model(**inputs))


def generate(model, **inputs):
    """Enough tokens to leave the window. The logits are those of each step."""
    settings = {"max_new_tokens": 3, "min_new_tokens": 3, "do_sample": False, "num_beams": 1}
    if model.config.is_encoder_decoder:
        settings["decoder_start_token_id"] = 3
    result = model.generate(**inputs, **settings, return_dict_in_generate=True, output_logits=True)
    return list(result.logits)


def train(model, **inputs):
    # Training changes the running means of batch norms.
    model = copy.deepcopy(model).train()
    out = next(x for x in model(**inputs).values() if getattr(x, "requires_grad", False))
    out.backward(torch.randn(out.shape))
    return [
        out.detach(),
        torch.cat([x.grad.flatten() for x in model.parameters() if x.grad is not None]),
    ]


def trials(model, inputs):
    """Each way to use a model, by name."""
    left = right = inputs
    if "input_ids" in inputs or "inputs_embeds" in inputs:
        mask = torch.ones(2, tiny.TOKENS, dtype=torch.long)
        mask[0, :4] = 0
        left, right = (inputs | {"attention_mask": x} for x in (mask, mask.flip(1)))
        yield "left padding", functools.partial(infer, **left)
        yield "right padding", functools.partial(infer, **right)
    yield "no padding", functools.partial(infer, **inputs)
    if model.num_parameters() < MOST_TO_TRAIN:
        yield "training", functools.partial(train, **right)
    if model.can_generate() and "CTC" not in type(model).__name__:
        yield "generation", functools.partial(generate, **inputs)
        yield "padded generation", functools.partial(generate, **left)
        yield "static cache", functools.partial(generate, **inputs, cache_implementation="static")


def seeded(trial, model):
    torch.manual_seed(0)
    np.random.seed(0)
    # Some models write to their inputs.
    return trial.func(model, **copy.deepcopy(trial.keywords))


def expectations(model):
    """The trials that run under `eager` with their results, on the first inputs that it takes."""
    for inputs in tiny.inputs(model):
        try:
            infer(model, **inputs)
        except Exception:
            continue
        for name, trial in trials(model, inputs):
            try:
                wanted = seeded(trial, model)
            except Exception:
                continue
            if wanted and not any(x.isnan().any() for x in wanted):
                yield name, trial, wanted
        return


def parts(model):
    """The model, and one of each kind of model within it, which its own inputs may not reach."""
    found = {}
    for path, part in model.named_modules():
        if isinstance(part, tf.PreTrainedModel):
            found.setdefault(type(part.config), path)
    return found.values()


def check(model, cases):
    """Returns the names of the trials that ran on our attention."""
    ours, reached = backend.scaled_dot_product_attention, set()
    for path, name, trial, wanted in cases:
        with mock.patch.object(backend, "scaled_dot_product_attention", wraps=ours) as spy:
            try:
                got = seeded(trial, model.get_submodule(path))
            except ValueError as error:
                if "attention_mask" in trial.keywords or "needs an attention_mask" not in str(
                    error
                ):
                    raise
                reached.add("needs a mask")
                continue
        for a, b in zip(got, wanted, strict=True):
            largest = b[b.abs() < 1e30].abs().max().item() if (b.abs() < 1e30).any() else 0
            message = f"{name} of {type(model.get_submodule(path)).__name__}: {{}}".format
            assert_close(a, b, rtol=0, atol=2e-4 * largest, msg=message)
        if spy.called:
            reached.add(name)
    return reached


def is_refusal(error, model):
    found = re.match(r"(\w+) \(.*\) does not support nadaraya", str(error))
    return found is not None and found[1] in {type(part).__name__ for part in model.modules()}


def reference(architecture):
    """A model to compare with, its cut and its cases. If none runs, it may have no weights."""
    attention = "sdpa" if architecture in BROKEN_UNDER_EAGER.split() else "eager"
    best = None, None, []
    for cut in tiny.CUTS:
        try:
            model, cases = tiny.outline(architecture, attention, cut), []
            if model.num_parameters() < MOST_TO_RUN:
                model = tiny.build(architecture, attention, cut)
                cases = [
                    (x, *case)
                    for x in parts(model)
                    for case in expectations(model.get_submodule(x))
                ]
        except Exception:
            continue
        if cases and cases[0][0] == "":
            return model, cut, cases
        if best[0] is None or len(cases) > len(best[2]):
            best = model, cut, cases
    return best


@functools.cache
def sweep(architecture):
    """What was seen of an architecture. It fails on a mismatch, or an error that is no refusal."""
    model, cut, cases = reference(architecture)
    if model is None:
        return {"not built"}
    seen = set()
    try:
        seen |= check((tiny.build if cases else tiny.outline)(architecture, "nadaraya", cut), cases)
    except ValueError as error:
        if not is_refusal(error, model):
            raise
        seen.add("refused")
    try:
        model.set_attn_implementation("nadaraya")
    except ValueError as error:
        if not is_refusal(error, model):
            raise
    # Even a switch that was refused halfway must leave a model that is right.
    if check(model, [case for case in cases if case[1] in ("no padding", "left padding")]):
        seen.add("switched")
    return seen or {"no attention reached" if cases else "not run"}


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_it_matches_eager_or_is_refused_by_name(architecture):
    if (seen := sweep(architecture)) & {"not built", "not run"}:
        pytest.skip(f"{min(seen)} at a tiny size, even under eager")


def test_the_sweep_neither_skips_nor_refuses_its_way_to_a_pass():
    counts = collections.Counter(x for architecture in ARCHITECTURES for x in sweep(architecture))
    # A little below the counts of the oldest transformers that the package allows.
    for names, least in {
        "no padding, switched, training": 400,
        "left padding, right padding": 300,
        "generation, padded generation, static cache": 200,
    }.items():
        for name in names.split(", "):
            assert counts[name] >= least, (name, counts)
    assert counts["refused"] < len(ARCHITECTURES) / 5
    for architecture in ("llama", "gpt2", "bart", "gemma2", "gpt_oss", "deepseek_v32", "llava"):
        assert len(sweep(architecture)) == 8 and "refused" not in sweep(architecture), architecture


def test_the_sweep_notices_a_token_that_sees_the_future(monkeypatch):
    monkeypatch.setitem(tf.AttentionMaskInterface._global_mapping, "nadaraya", lambda **_: None)
    with pytest.raises(AssertionError, match="of LlamaForCausalLM"):
        sweep.__wrapped__("llama")
