"""Finds operators by their names, their docs, and what else people call them."""

from __future__ import annotations

import difflib
import re

from oplab import ops
from oplab.operators import Operator, registry

OTHER_NAMES = {
    "matmul linear": "matrix product multiplication multiply dot gemm mm bmm",
    "linear": "dense affine projection fc",
    "mean avg_pool segment_mean": "average",
    "avg_pool max_pool": "pooling downsample",
    "conv2d": "convolution filter correlation",
    "add": "addition plus",
    "subtract": "subtraction minus difference",
    "multiply": "multiplication times elementwise product hadamard scale",
    "divide floor_divide": "division quotient",
    "power": "exponent raise",
    "exp expm1": "exponential",
    "log log1p": "logarithm ln",
    "sigmoid": "logistic",
    "sum cumsum": "total",
    "cumsum": "cumulative prefix scan",
    "sum mean max min logsumexp": "reduce reduction",
    "max maximum argmax": "maximum greatest",
    "min minimum argmin": "minimum least",
    "clip": "clamp saturate hardtanh relu6",
    "cast": "convert type",
    "concatenate stack": "join combine",
    "split": "chunk unbind",
    "transpose": "permute swap",
    "reshape flatten": "view",
    "expand_dims": "unsqueeze",
    "broadcast_to tile": "expand repeat",
    "gather take_along_axis": "index select lookup embedding",
    "where": "select mask masked_fill",
    "top_k": "sort",
    "layer_norm rms_norm group_norm normalize": "normalization normalisation normalise",
    "group_norm": "instance",
    "relu leaky_relu prelu elu selu gelu silu mish sigmoid tanh softplus swiglu": "activation nonlinearity",
    "cross_entropy binary_cross_entropy_with_logits": "loss nll",
    "scaled_dot_product_attention varlen_attention": "sdpa flash transformer",
    "rotary_embedding": "rope",
    "adamw": "optimizer optimiser",
}
_FILLERS = frozenset({"a", "an", "the", "of", "two"})


def offered() -> list[Operator]:
    return [each for each in registry.everything() if not each.built_in or each.name in ops.__all__]


def search(query: str) -> list[Operator]:
    """Those with every word: first by how many are in the name or another name, and then the user's own."""
    words = re.findall(r"[^\s-]+", query.lower())
    words = [word for word in words if word not in _FILLERS] or words
    ranked = []
    for operator in offered():
        name = f"{operator.name} {operator.name.replace('_', '')}".lower()
        others = " ".join(each for names, each in OTHER_NAMES.items() if operator.key in names.split())
        texts = name, f"{name} {others}", f"{name} {others} {operator.__doc__ or ''}".lower()
        in_name, in_others, anywhere = (sum(_has(text, word) for word in words) for text in texts)
        if anywhere == len(words):
            is_exact = "".join(words) in name.split()
            ranked.append(((not is_exact, -in_others, -in_name, operator.built_in), operator))
    return [operator for _, operator in sorted(ranked, key=lambda pair: pair[0])]


def _has(text: str, word: str) -> bool:
    return word in text or (len(word) > 4 and word.removesuffix("s") in text)


def near_misses(query: str) -> list[Operator]:
    """For a query that finds nothing: the names that are spelt like it, and what its words find one by one."""
    by_name = {each.name.lower(): each for each in offered()}
    spelt = [by_name[name] for name in difflib.get_close_matches(query.strip().lower(), by_name, cutoff=0.7)]
    words = [word for word in query.split() if word.lower() not in _FILLERS]
    return list(dict.fromkeys([*spelt, *(each for word in words for each in search(word)[:3])]))
