"""The operator against PyTorch's own, on PyTorch's samples and on awkward calls."""

import gc
import os

import pytest
import torch
from nadaraya_torch import _engine
from nadaraya_torch import scaled_dot_product_attention as ours
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.nn.functional import scaled_dot_product_attention as theirs
from torch.testing import assert_close
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils.checkpoint import checkpoint

(INFO,) = (op for op in op_db if op.name == "nn.functional.scaled_dot_product_attention")


def rand(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def widened(x):
    is_real = isinstance(x, torch.Tensor) and x.is_floating_point()
    return x.detach().double().requires_grad_(x.requires_grad) if is_real else x


def kept_weights(query, key, value, **options):
    """With the identity for values, the result is the weights after dropout."""
    identity = torch.eye(key.shape[-2], dtype=key.dtype).expand(*key.shape[:-1], -1)
    torch.manual_seed(0)
    kept = ours(query, key, identity, **options) != 0
    rate = options.pop("dropout_p")
    weights = theirs(query, key, identity, **options)
    assert abs(kept[weights > 1e-200].double().mean() - (1 - rate)) < 0.3
    return weights * kept / (1 - rate) @ value


def agrees(*tensors, **options):
    """Forward and backward, against the plain formula in float64, to the rounding of the type."""
    wide, wide_options = list(map(widened, tensors)), {k: widened(x) for k, x in options.items()}
    with sdpa_kernel(SDPBackend.MATH):
        wanted = (kept_weights if options.get("dropout_p") else theirs)(*wide, **wide_options)
    torch.manual_seed(0)
    got = ours(*tensors, **options)
    torch.manual_seed(0)
    with torch.no_grad():
        assert_close(ours(*tensors, **options), got)
    gradient = torch.randn_like(got)
    results = []
    for out, inputs in (
        (got, [*tensors, *options.values()]),
        (wanted, [*wide, *wide_options.values()]),
    ):
        leaves = [x for x in inputs if getattr(x, "requires_grad", False)]
        results.append([out, *torch.autograd.grad(out, leaves, gradient.to(out.dtype))])
    assert got.dtype == tensors[0].dtype
    # PyTorch's samples give scores in the hundreds, whose rounding reaches the weights.
    tolerance = {torch.float64: 1e-12, torch.float32: 1e-4}.get(
        got.dtype, torch.finfo(got.dtype).eps
    )
    for a, b in zip(*results, strict=True):
        largest = b.abs().max().item() if b.numel() else 0
        assert_close(a.double(), b, rtol=0, atol=tolerance * max(1, largest))


@pytest.mark.parametrize("noncontiguous", [False, True])
@pytest.mark.parametrize("dtype", _engine.FLOATS, ids=str)
def test_every_sample_of_pytorchs_opinfo(dtype, noncontiguous):
    samples = list(INFO.sample_inputs("cpu", dtype, requires_grad=True))
    assert len(samples) >= 25
    for sample in samples:
        sample = sample.noncontiguous() if noncontiguous else sample
        agrees(sample.input, *sample.args, **sample.kwargs)


@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        ([(5, 4), (7, 4), (7, 3)], {"scale": -0.7}),
        ([(5, 4), (7, 4), (7, 3)], {"scale": 0.0}),
        ([(2, 3, 2, 5, 4), (2, 1, 2, 7, 4), (3, 1, 7, 6), (2, 1, 1, 5, 7)], {}),
        (
            [(2, 6, 300, 16), (2, 2, 333, 16), (2, 2, 333, 8)],
            {"enable_gqa": True, "is_causal": True},
        ),
        ([(6, 9, 4), (2, 2, 7, 4), (2, 7, 4)], {"enable_gqa": True, "is_causal": True}),
        ([(2, 3, 5, 4), (2, 1, 7, 4), (2, 1, 7, 4), (7,)], {}),
        ([(2, 1, 5, 4), (2, 3, 7, 4), (2, 3, 7, 4), (3, 5, 1)], {}),
        ([(2, 12, 5, 4), (2, 4, 7, 4), (2, 6, 7, 3)], {"enable_gqa": True}),
        ([(0, 5, 4), (0, 7, 4), (0, 7, 3), (5, 7)], {}),
        ([(2, 0, 5, 4), (2, 0, 7, 4), (2, 0, 7, 4), (2, 0, 5, 7)], {}),
        ([(0, 2, 5, 4), (0, 2, 7, 4), (0, 2, 7, 4)], {}),
        ([(1, 2, 0, 4), (1, 2, 7, 4), (1, 2, 7, 4)], {}),
        ([(1, 2, 5, 4), (1, 2, 0, 4), (1, 2, 0, 4)], {}),
    ],
)
def test_shapes_that_broadcast_or_are_empty(shapes, options):
    agrees(*(rand(*shape) for shape in shapes), **options)


def test_a_row_that_sees_nothing_is_zero():
    mask = torch.rand(2, 1, 40, 50) < 0.5
    mask[0, 0, 3] = False
    tensors = rand(2, 3, 40, 8), rand(2, 3, 50, 8), rand(2, 3, 50, 8)
    agrees(*tensors, attn_mask=mask)
    agrees(*tensors, attn_mask=mask.double().log())


@pytest.mark.parametrize("hidden", [-torch.inf, torch.finfo(torch.float64).min, -3.0, 3.0])
@pytest.mark.parametrize("has_empty_rows", [False, True])
def test_an_additive_mask_that_only_hides_runs_as_flags(hidden, has_empty_rows):
    mask = torch.full((2, 1, 130, 140), hidden, dtype=torch.float64).triu(1)
    if has_empty_rows:
        mask[0, 0, :, :5] = hidden
    assert (_engine._flags_and_bias(mask, True)[0] is None) == (abs(hidden) == 3)
    tensors = rand(2, 2, 130, 4), rand(2, 2, 140, 4), rand(2, 2, 140, 4)
    agrees(*tensors, attn_mask=mask)
    agrees(*tensors, attn_mask=mask.requires_grad_())


@pytest.mark.parametrize("tokens", [127, 128])
def test_a_causal_row_that_sees_only_the_lowest_number_is_the_same_at_any_length(tokens):
    x, mask = rand(1, 1, tokens, 4), torch.zeros(tokens, tokens, dtype=torch.float64)
    mask[:, :3] = torch.finfo(torch.float64).min
    joined = mask + torch.full_like(mask, -torch.inf).triu(1)
    assert_close(ours(x, x, x, mask, is_causal=True), theirs(x, x, x, joined))


def test_dropping_every_weight_gives_zeros():
    x = rand(1, 2, 5, 4)
    out = ours(x, x, x, dropout_p=1.0)
    assert_close((out, *torch.autograd.grad(out.sum(), x)), (x * 0, x * 0))


def test_meta_tensors_give_shapes():
    query, value = (torch.empty(2, 3, 5, n, device="meta", requires_grad=True) for n in (4, 6))
    out = ours(query, query, value, dropout_p=0.5)
    out.sum().backward()
    assert out.is_meta and out.shape == value.grad.shape == value.shape


@pytest.mark.filterwarnings("ignore")
def test_a_traced_program_and_vmap_draw_their_own_dropout():
    def attend(y):
        return ours(y, y, y, dropout_p=0.5)

    x = torch.randn(1, 2, 9, 4)
    traced = torch.jit.trace(attend, x, check_trace=False)
    assert not torch.equal(traced(x), traced(x))
    for randomness in ("same", "different"):
        a, b = torch.vmap(attend, randomness=randomness)(torch.stack([x, x]))
        assert torch.equal(a, b) == (randomness == "same")


@pytest.mark.filterwarnings("ignore")
def test_torch_func_and_batched_gradients():
    def results(attend):
        def loss(*tensors):
            return attend(*tensors).view(-1).sin().sum()

        gradient = torch.func.grad(loss, (0, 1, 2, 3))
        return (
            gradient(query, keys[0], value, mask),
            torch.vmap(gradient, (None, 0, None, None))(query, keys, value, mask),
            torch.func.grad(lambda y: torch.vmap(loss, (None, 0, None))(y, keys, value).sum())(
                query
            ),
            torch.func.jacrev(attend, (0, 3))(query, keys[0], value, mask),
            torch.autograd.functional.jacobian(attend, (query, keys[0], value), vectorize=True),
        )

    query, keys, value, mask = rand(1, 2, 3, 4), rand(3, 1, 2, 5, 4), rand(1, 2, 5, 4), rand(3, 5)
    with sdpa_kernel(SDPBackend.MATH):
        assert_close(results(ours), results(theirs))
    first = torch.func.grad(lambda y: ours(y, y, y).square().sum())
    for second in (torch.func.jacrev, torch.func.jacfwd):
        with pytest.raises(NotImplementedError, match="nadaraya has no (second|forward-mode)"):
            second(first)(query)
    with pytest.raises(NotImplementedError, match="second derivative"):
        first(query).sum().backward()


@pytest.mark.parametrize("bias", [causal_upper_left, causal_lower_right])
@pytest.mark.parametrize("lengths", [(3, 3), (2, 7), (7, 2)])
@pytest.mark.filterwarnings("ignore")
def test_a_causal_bias(bias, lengths):
    query, key = (rand(2, 2, n, 4) for n in lengths)
    assert_close(ours(query, key, key, bias(*lengths)), theirs(query, key, key, bias(*lengths)))


def test_a_causal_bias_gives_running_means():
    zeros, values = torch.zeros(3, 1), torch.tensor([[10.0], [20.0], [60.0]])
    assert ours(zeros, zeros, values, causal_upper_left(3, 3)).flatten().tolist() == [10, 15, 30]


def test_a_subclass_is_read_unless_it_redefines_functions():
    class Tagged(torch.Tensor):
        pass

    class Redefined(torch.Tensor):
        @classmethod
        def __torch_function__(cls, *arguments, **options):
            return super().__torch_function__(*arguments, **options)

    x = torch.randn(1, 2, 5, 5)
    for place in range(4):
        before, after = [x] * place, [x] * (3 - place)
        for same in (x.as_subclass(Tagged), torch.nn.Parameter(x)):
            assert_close(ours(*before, same, *after), theirs(x, x, x, x))
        with pytest.raises(NotImplementedError, match="subclass Redefined"):
            ours(*before, x.as_subclass(Redefined), *after)


@pytest.mark.parametrize("has_mask", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_softcap_and_sinks_with_their_gradients(dtype, has_mask):
    shapes = (2, 4, 30, 8), (2, 2, 40, 8), (2, 2, 40, 6), (4,), (30, 40)
    query, key, value, sinks, mask = leaves = [rand(*shape, dtype=dtype) for shape in shapes]
    got = ours(
        query, key, value, mask if has_mask else None, enable_gqa=True, softcap=0.7, sinks=sinks
    )
    scores = query @ key.repeat_interleave(2, 1).mT / 8**0.5
    scores = 0.7 * (scores / 0.7).tanh() + mask * has_mask
    weights = torch.cat([scores, sinks[:, None, None].expand(2, 4, 30, 1)], 3).softmax(3)
    wanted = weights[..., :-1] @ value.repeat_interleave(2, 1)
    assert_close(got, wanted)
    gradient, leaves = torch.randn_like(got), leaves[: 4 + has_mask]
    assert_close(*(torch.autograd.grad(out, leaves, gradient) for out in (got, wanted)))


@pytest.mark.parametrize("needs_gradient", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_result_has_pytorchs_strides(dtype, needs_gradient):
    x = torch.randn(2, 3, 5, 4, dtype=dtype, requires_grad=needs_gradient)
    by_token = x.transpose(1, 2).contiguous().transpose(1, 2)
    for query in (
        x,
        by_token,
        x.mT.contiguous().mT,
        x[:1].expand_as(x),
        torch.cat([by_token] * 3, 3)[..., :4],
    ):
        for tensors, options in (
            ((query, x, x), {}),
            ((query, x, x), {"dropout_p": 0.5}),
            ((query, x, x), {"attn_mask": torch.ones(5, 5, dtype=torch.bool)}),
            ((query, x, x), {"attn_mask": torch.ones(3, 5, 5, dtype=torch.bool)}),
            ((query, x, x), {"attn_mask": rand(5, 5, dtype=dtype)}),
            ((query, x, x[..., :2]), {}),
            ((query, x[:, :1], x[:, :1]), {"enable_gqa": True}),
            ((query, x[:1], x[:1]), {}),
            ((query[0], x[0], x[0]), {}),
            ((query[None], x[None], x[None]), {}),
        ):
            assert ours(*tensors, **options).stride() == theirs(*tensors, **options).stride(), (
                options
            )
    ours(x, x, x).view(6, 5, 4)


@pytest.mark.filterwarnings("ignore")
def test_vmap_and_traces_without_gradients_keep_the_gradient():
    class Attend(torch.nn.Module):
        def forward(self, y):
            return ours(y, y, y) * y

    x = rand(3, 2, 2, 5, 4)
    wanted = torch.autograd.grad((theirs(x, x, x) * x).sum(), x)
    with torch.no_grad():
        exported = torch.export.export(Attend(), (x.detach(),))
        traced = torch.jit.trace(Attend(), x.detach())
    for attend in (
        torch.vmap(Attend()),
        torch.vmap(torch.vmap(Attend())),
        exported.module(),
        exported.run_decompositions().module(),
        traced,
    ):
        assert_close(torch.autograd.grad(attend(x).sum(), x), wanted)
        with pytest.raises((NotImplementedError, RuntimeError), match="forward-mode"):
            torch.func.jvp(attend, (x.detach(),), (x.detach(),))


def test_checkpoints_hooks_and_the_compiler_keep_the_gradient():
    x = rand(1, 2, 30, 8)

    def gradient(wrap, rate):
        torch.manual_seed(1)
        out = wrap(lambda y: ours(y, y, y, dropout_p=rate, is_causal=True).sin())(x)
        return torch.autograd.grad(out.sum(), x)[0]

    wanted = gradient(lambda f: f, 0.3)
    assert_close(gradient(lambda f: lambda y: checkpoint(f, y, use_reentrant=False), 0.3), wanted)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda y: y):
        assert_close(gradient(lambda f: f, 0.3), wanted)
    compiled = gradient(lambda f: torch.compile(f, backend="aot_eager", fullgraph=True), 0.0)
    assert_close(compiled, gradient(lambda f: f, 0.0))
    torch.library.opcheck(
        torch.ops.nadaraya.partial,
        (x, x, x, rand(1, 1, 30, 30), 1.0, 0.1, torch.tensor(7), True, 2.0, rand(1, 1, 1, 2)),
    )
    torch.library.opcheck(
        torch.ops.nadaraya.attention, (x, x, x, None, 1.0, 0.0, None, True, 0.0, None)
    )


def test_results_stay_where_the_engine_wrote_them_and_are_freed():
    gc.collect()
    x = rand(1, 30, 2, 8).transpose(1, 2)
    out = ours(x, x, x)
    assert [addresses[0] for addresses in _engine._parts] == [out.data_ptr()]
    assert out.transpose(1, 2).is_contiguous()
    del out
    assert not _engine._parts


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads as Linux does")
def test_it_starts_no_threads_and_any_number_gives_the_same_bits():
    x = torch.randn(1, 4, 600, 32)
    torch.set_num_threads(1)
    alone = ours(x, x, x)
    torch.set_num_threads(3)
    theirs(x, x, x)
    before = set(os.listdir("/proc/self/task"))
    assert torch.equal(ours(x, x, x), alone)
    assert set(os.listdir("/proc/self/task")) <= before


def test_autocast_takes_mixed_types():
    x = torch.randn(1, 2, 9, 8)
    with torch.autocast("cpu"):
        assert_close(ours(x, x, x.bfloat16()), theirs(x, x, x.bfloat16()), atol=2e-2, rtol=0)


def test_refusals_name_their_cause():
    x = rand(1, 4, 5, 8)
    for words, call in {
        "one floating-point type": lambda: ours(x, x.float(), x),
        "attn_mask must be": lambda: ours(x, x, x, torch.ones(5, 5, dtype=torch.int32)),
        "Bias must be": lambda: ours(x, x, x, torch.ones(5, 4)),
        "on meta": lambda: ours(x.to("meta"), x, x),
        "rate of Dropout": lambda: ours(x, x, x, dropout_p=1.5),
        "heads": lambda: ours(x, x[:, :3], x[:, :3], enable_gqa=True),
        "only one of key and value": lambda: ours(x, x[:, :0], x, enable_gqa=True),
        "at least 2 axes": lambda: ours(x[0, 0, 0], x, x),
        "forward-mode": lambda: torch.func.jvp(lambda y: ours(y, y, y), (x,), (x,)),
        "CausalBias": lambda: ours(x, x, x, causal_upper_left(5, 5), is_causal=True),
        "softcap must be": lambda: ours(x, x, x, softcap=0.0),
        "sinks must be": lambda: ours(x, x, x, sinks=torch.zeros(2, 2)),
        "Sinks": lambda: ours(x, x, x, sinks=torch.zeros(3)),
        "second derivative": lambda: torch.autograd.functional.hessian(
            lambda y: ours(y, y, y).square().sum(), x
        ),
    }.items():
        with pytest.raises((TypeError, ValueError, NotImplementedError), match=words):
            call()
