"""Each rule of the importer against eager PyTorch, with static sizes and with symbols."""

import pytest

from support.pytorch import agrees, torch

F = torch.nn.functional
pytestmark = pytest.mark.usefixtures("fresh_dynamo")


def arithmetic(x, y, i):
    positive = x.abs() + 0.5
    return [
        *[f(x) for f in (torch.exp, torch.tanh, torch.erf, torch.sin, torch.atan, torch.expm1)],
        *[f(positive) for f in (torch.log, torch.rsqrt, torch.log1p, torch.reciprocal)],
        *[f(3 * x) for f in (torch.floor, torch.round, torch.sign, F.hardswish, F.softplus, F.elu)],
        *[F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.leaky_relu(x), x.sigmoid()],
        *[torch.add(x, y, alpha=2), 1 - x, x / y, 2**x, positive**y, x**3, x.clamp(-1, max=0.5)],
        *[x.clamp(min=y), torch.where(x > y, x, 0.25), x.masked_fill(i < 0, -torch.inf)],
        *[i // 3, i % -4, i.fmod(4), torch.div(i, 3, rounding_mode="trunc"), i / 2, i * 1.5, i**2],
        *[(i > 0) & ~(x < 0), (i == 2) | (x != x), i ^ 5, i < 2.5, x.long(), x.bool(), (i > 0) + 1],
        *[i.to(torch.uint8) > 200, x.half() * y.half(), x.bfloat16() + 1, x.double() * 1e-50],
        *[
            x * x.shape[0],
            x / x.shape[1] ** 0.5,
            torch.arange(2, x.shape[1] + 9, 3, device=x.device),
            x.tril(-1),
        ],
        *[
            x % y,
            x.fmod(0.3),
            x // y,
            (x * 0 + 1) // 0.1,
            x // 0,
            (x * 1e12).fmod(y),
            x.fmod(torch.inf),
            (3 * x).erfc().log(),
            x.asinh(),
        ],
        *[i << i, i >> i, i << 2, i.to(torch.uint8) >> i.to(torch.uint8), i.char() << i.char()],
        *[
            torch.ones_like(x),
            torch.full((x.shape[1],), 7, device=x.device),
            torch.arange(0.5, 2, 0.25, device=x.device),
            x.isinf(),
        ],
    ]


def moves(x, y, i):
    rows = i[:, 0] % x.shape[0]
    z, w = x.clone(), x.clone()
    z[1:3], z[:, 0], z[rows[:1]] = y[:2], 4, y[:1]
    w[:, torch.tensor([2, -1], device=x.device)] = y[:, :2]
    return [
        *[each + 1 for each in (x.T, x[1:, ::2], x[-2:], x[:, -1], x.flip(1), x.T.reshape(-1))],
        *[torch.cat([x, y, i], 1), torch.stack([x, y]), x.repeat(2, 1, 2), x.roll(2, 1), z, w],
        *[x.diagonal() * 2, x[:4].diagonal(-1, 1, 0) * 2, x.unfold(1, 3, 2).sum(2)],
        *[x.split(2, 1)[1] * 2, x.repeat_interleave(2, 0), x[None].expand(3, -1, -1).contiguous()],
        *[
            F.pad(x, (1, 2, -1, 3), value=5),
            F.pad(x[None], (2, 1), "reflect"),
            F.embedding(rows, y),
        ],
        *[
            x[rows],
            x[:, rows % 3],
            x[rows, -rows % 3],
            x[rows - 2],
            x.gather(0, i.abs()[:2, :3] % 3),
        ],
        *[torch.stack([x, y], 1)[rows[:, None], :, rows % 3], x.index_select(1, rows % 3)],
    ]


def reductions(x, y, i):
    return [
        *[
            x.sum(),
            x.sum(0),
            x.mean(1, True),
            x.amax(1),
            x.min(),
            i.sum(1),
            (i > 0).sum(),
            x.prod(0),
        ],
        *[x.var(1), x.std(0, correction=0), (i > 7).any(1), (i > -7).all(), x.norm(dim=1)],
        *[i.argmax(1), i.argmin(), *i.max(0), x.cumsum(1), (i > 0).cumsum(0), x.logsumexp(1)],
        *[x.softmax(0), x.log_softmax(1), F.layer_norm(x, x.shape[1:], y[0], y[1])],
        *[F.rms_norm(x, x.shape[1:]), F.cross_entropy(x, i[:, 0].abs() % 3), x.bfloat16().sum(1)],
        *[
            x @ y.T,
            x @ y[0],
            torch.addmm(y[:, :1], x, y.T, beta=2, alpha=3),
            F.linear(x, y, y[:, 0]),
        ],
        *[torch.stack([x, y]) @ torch.stack([y, x]).mT, torch.stack([x, y]) @ y.T, i @ i.T],
    ]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", [arithmetic, moves, reductions])
def test_ops_on_matrices(function, dynamic):
    shapes = [(5, 7), (19, 6)] if dynamic else [(5, 7)]
    calls = [(*torch.randn(2, *shape).clone(), torch.randint(-9, 9, shape)) for shape in shapes]
    agrees(function, *[[each.clone() for each in call] for call in calls], dynamic=dynamic)


def images(x, w):
    return [
        F.conv2d(x, w, w[:, 0, 0, 0], padding=1),
        F.conv2d(x, w[:, :2], stride=2, dilation=(1, 2), groups=2),
        F.conv2d(x, w[:4, :1], padding=(2, 0), groups=4),
        F.conv_transpose2d(x, w[:4, :, :2, :2], w[0, :, 0, 0], stride=2),
        F.conv_transpose2d(x, w[:4], stride=(3, 1), padding=1, output_padding=(1, 0), groups=2),
        F.conv_transpose1d(x[:, :, 0], w[:4, :3, :2, :2].flatten(2), stride=2, padding=1),
        F.pixel_shuffle(F.conv2d(x, w[:4]), 2),
        F.conv1d(x[:, :, 0], w[:, :, 0], stride=3),
        *F.max_pool2d(x, 3, 2, 1, return_indices=True),
        F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        F.avg_pool2d(x, 2),
        F.adaptive_avg_pool2d(x, 1),
        F.adaptive_avg_pool2d(x, (4, 15)),
        F.adaptive_max_pool2d(x, (1, 5)),
        F.interpolate(x, scale_factor=1.5, mode="bilinear"),
        F.group_norm(x, 2),
        F.group_norm(x, 2, w[0, :, 0, 0], w[1, :, 0, 0]),
        F.batch_norm(x, w[0, :, 0, 0], w[1, :, 0, 0].abs()),
        F.interpolate(x, scale_factor=2),
    ]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_ops_on_images(layout):
    weight, dynamic = torch.randn(6, 4, 3, 3), layout is torch.contiguous_format
    calls = [(torch.randn(n, 4, 9 + n, 13).to(memory_format=layout), weight) for n in (2, 3)]
    for axis in (0, 2) if dynamic else ():
        torch._dynamo.mark_dynamic(calls[0][0], axis)
    agrees(images, *calls[: 1 + dynamic])


def test_pools_that_round_up():
    def pools(x):
        return F.max_pool2d(x, 3, 2, ceil_mode=True), F.avg_pool2d(x, 3, 2, 1, ceil_mode=True)

    agrees(pools, [torch.randn(2, 8, 10)])


def attention(q, k, v, seen):
    attend = F.scaled_dot_product_attention
    return [
        attend(q, k, v, is_causal=True, enable_gqa=True),
        attend(q, *[each.repeat_interleave(2, 1) for each in (k, v)], seen, scale=0.3),
        attend(q[0, :2], k[0], v[0, :, :, :3], seen[0]),
    ]


def test_attention_with_rows_that_see_nothing_and_its_gradients():
    q, (k, v) = torch.randn(2, 4, 40, 8), [torch.randn(2, 2, 40, 8) for _ in "kv"]
    (seen := torch.rand(2, 1, 40, 40) > 0.5)[:, :, 3] = False
    inputs = [each.requires_grad_() for each in (q, k, v)]
    agrees(attention, [*inputs, seen], options={"budget": "4KiB"})


def test_a_long_sum_is_as_exact_as_pytorchs():
    agrees(lambda x: (x.sum(), x.mean(), x[1:].var()), [torch.rand(2**22) + 100], rtol=2e-6)


@pytest.mark.parametrize("dynamic", [False, True])
def test_borders_and_strided_writes(dynamic):
    def borders(x, values):
        pad, written = torch.nn.functional.pad, x.clone()
        written[..., 1::3] = values
        pads = [pad(x, (2, 0, 1, 3), mode) for mode in ("reflect", "replicate")]
        return *pads, pad(x[0], (4, 1), "reflect"), pad(x, (-1, 2, 0, 1), "reflect"), written

    calls = [(torch.randn(2, 3, n, 3 * n), torch.randn(2, 3, n, n)) for n in (21, 4)]
    agrees(borders, *calls[: 1 + dynamic], dynamic=dynamic)
