"""Seeded random layers of compute ops on whole tensors, each with numpy's answer."""

from random import Random

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, f32
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Region

from tiledialect import compute_ops as tile
from tiledialect.attributes import DimsAttr
from tiledialect.ops import ReshapeOp
from tiledialect.tensors import tensor_type
from tiledialect.text import to_text


class Layer:
    def __init__(self, seed, symbolic=False, poisoned=None):
        """With `poisoned`, the inputs are NaN outside of their valid shapes at that value of n."""
        self.poisoned, self.ignores_padding, self.rearranges = poisoned, False, False
        self.random, self.numbers = Random(seed), np.random.default_rng(seed)
        self.block, self.inputs, self.valids, self.symbolic = Block(), [], [], symbolic
        value, array = self.argument(self.shape(self.random.randint(1, 3)))
        for _ in range(self.random.randint(1, 4)):
            op, array = self.step(value, np.asarray(array, np.float32))
            self.block.add_op(op)
            value = op.result
        self.block.add_op(ReturnOp(value))
        self.expected = array
        signature = self.block.arg_types, [value.type]
        self.text = to_text(
            ModuleOp(
                [FuncOp("layer", signature, Region(self.block), arg_attrs=ArrayAttr(self.valids))]
            )
        )

    def shape(self, rank):
        return [self.random.choice([1, 2, 3, 4, 6]) for _ in range(rank)]

    def argument(self, shape):
        self.inputs.append(self.numbers.standard_normal(shape).astype(np.float32))
        valid = [
            f"min(n, {size})" if self.symbolic and self.random.random() < 0.3 else size
            for size in shape
        ]
        for axis, entry in enumerate(valid if self.poisoned is not None else ()):
            if isinstance(entry, str):
                np.moveaxis(self.inputs[-1], axis, 0)[self.poisoned :] = np.nan
        self.valids.append(DictionaryAttr({"tile.valid": DimsAttr(valid)}))
        return self.block.insert_arg(tensor_type(shape, f32), len(self.block.args)), self.inputs[-1]

    def stretchable(self, shape):
        kept = shape[self.random.randint(0, len(shape)) :]
        return [1 if self.random.random() < 0.3 else size for size in kept]

    def step(self, x, a):
        random, rank = self.random, a.ndim
        kind = random.choice(
            ["unary", "binary", "select", "broadcast"]
            + ["reduce", "transpose", "concat", "matmul", "reshape", "addr"] * bool(rank)
        )
        self.ignores_padding |= kind in ("reduce", "matmul", "select")
        self.rearranges |= kind in ("reshape", "concat")
        if kind == "binary":
            y, b = self.argument(self.stretchable(a.shape))
            op, function = random.choice(
                [(tile.SubOp, np.subtract), (tile.MulOp, np.multiply), (tile.MaximumOp, np.maximum)]
            )
            return op(y, x), function(b, a)
        if kind == "select":
            y, b = self.argument(self.stretchable(a.shape))
            self.block.add_op(condition := tile.CompareOp(x, y, predicate="lt"))
            return tile.SelectOp(condition, x, y), np.where(a < b, a, b)
        if kind == "broadcast" and rank < 4:
            shape = [2, *[3 if size == 1 else size for size in a.shape]]
            return tile.BroadcastOp(x, shape=shape), np.broadcast_to(a, shape)
        if kind == "reduce":
            axes, keep = (
                random.sample(range(-rank, 0), random.randint(0, rank)),
                random.random() < 0.5,
            )
            op, function = random.choice([(tile.ReduceSumOp, np.sum), (tile.ReduceMinOp, np.min)])
            return op(x, axes=axes, keepdims=keep), function(a, tuple(axes), keepdims=keep)
        if kind == "transpose":
            perm = random.sample(range(rank), rank)
            return tile.TransposeOp(x, perm=perm), a.transpose(perm)
        if kind == "concat":
            axis, shape = random.randrange(-rank, rank), list(a.shape)
            shape[axis] = random.randint(1, 3)
            y, b = self.argument(shape)
            return tile.ConcatOp(y, x, y, axis=axis), np.concatenate([b, a, b], axis)
        if kind == "matmul":
            columns = self.shape(random.randint(0, 1))
            batch = self.stretchable(a.shape[:-2]) if rank > 1 else self.shape(random.randint(0, 1))
            y, b = self.argument([*batch * len(columns), a.shape[-1], *columns])
            return tile.MatmulOp(x, y), a @ b
        if kind == "reshape":
            shape = random.sample(a.shape, rank)
            shape = (
                [shape[0] * shape[1], *shape[2:]] if rank > 1 and random.random() < 0.5 else shape
            )
            return ReshapeOp(x, shape), a.reshape(shape)
        if kind == "addr" and rank <= 2:
            (u, b), (v, c) = (
                self.argument([3 if size == 1 else size]) for size in (1, *a.shape)[-2:]
            )
            return tile.AddrOp(x, u, v, beta=0.5, alpha=2), 0.5 * a + 2 * np.outer(b, c)
        return tile.TanhOp(x), np.tanh(a)
