"""The top-k kernels: of sparse attention's keys, and of the routers' experts."""

from collections.abc import Callable, Iterator
from itertools import product

import torch
from torch import Tensor

from .numerics import Pair

TOKENS, CHOSEN = 33, 8
_WORKSPACE_BYTES = 1 << 20


def keys(device: str) -> Iterator[Pair]:
    """Few rows and many, and short and long ones, take different kernels."""
    for rows, width, count in ((2, 4096, 512), (40, 20_000, 1024), (70, 140_000, 2048)):
        logits = torch.randn(rows, width)
        lengths = torch.randint(width // 2, width + 1, (rows,), dtype=torch.int32)
        out = torch.zeros(rows, count, dtype=torch.int32, device=device)
        workspace = torch.zeros(_WORKSPACE_BYTES, dtype=torch.uint8, device=device)
        torch.ops._C.persistent_topk(
            logits.to(device), lengths.to(device), out, workspace, count, width
        )
        valid = logits.masked_fill(torch.arange(width) >= lengths[:, None], -torch.inf)
        found = valid.gather(1, out.cpu().long()).sort(descending=True).values
        yield Pair(f"persistent_topk of {rows} rows", found, valid.topk(count).values, 1e-6)


def _routed(label: str, weights: Tensor, experts: Tensor, scores: Tensor, ranks: Tensor) -> Pair:
    """Compares the weight that each token gives each expert, in whatever order they come."""
    best = ranks.topk(CHOSEN).indices
    empty = torch.zeros_like(scores)
    actual = empty.scatter(1, experts.cpu().long(), weights.cpu())
    return Pair(label, actual, empty.scatter(1, best, scores.gather(1, best)), 0.001)


def _plain_routers(device: str) -> Iterator[Pair]:
    operators = torch.ops._moe_C
    routers: dict[str, tuple[Callable[[Tensor], Tensor], tuple[object, ...]]] = {
        "topk_softmax": (lambda x: x.softmax(1), (None,) * 2),
        "topk_softplus_sqrt": (lambda x: x.exp().log1p().sqrt(), (1.0, *(None,) * 4)),
    }
    for name, dtype in product(routers, (torch.int32, torch.uint32, torch.int64)):
        score, rest = routers[name]
        logits = torch.randn(TOKENS, 128)
        weights, experts, rows = (
            torch.empty(TOKENS, CHOSEN, dtype=each, device=device)
            for each in (torch.float32, dtype, torch.int32)
        )
        getattr(operators, name)(weights, experts, rows, logits.to(device), False, *rest)
        yield _routed(f"{name} with {dtype} indices", weights, experts, score(logits), logits)


def experts(device: str) -> Iterator[Pair]:
    yield from _plain_routers(device)
    for count, groups in ((128, 1), (384, 1), (896, 1), (256, 8)):
        logits, bias, kept = torch.randn(TOKENS, count), torch.rand(count) / 4, min(groups, 4)
        weights, found = torch.ops._moe_C.grouped_topk(
            logits.to(device), groups, kept, CHOSEN, False, 1.0, bias.to(device), 1, None
        )
        ranks = (logits.sigmoid() + bias).unflatten(1, (groups, -1))
        merits = ranks.topk(2).values.sum(2, keepdim=True)
        ranks = ranks.masked_fill(merits < merits.topk(kept, 1).values[:, -1:], -torch.inf)
        label = f"grouped_topk of {count} experts in {groups} groups"
        yield _routed(label, weights, found, logits.sigmoid(), ranks.flatten(1))
