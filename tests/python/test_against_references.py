"""Seeded property tests against torch and NumPy, in process and through both servers."""

import collections
import itertools

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

import batchwire as bw

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
CONVERTIBLE = ["bool", *INTEGERS, "float16", "float32", "float64"]
TORCH_ONLY = ["bfloat16", "float8_e4m3fn", "float8_e5m2"]
Point = collections.namedtuple("Point", "x y")

dtypes = st.sampled_from([*CONVERTIBLE, "complex64", "complex128", *TORCH_ONLY])
shapes = st.lists(st.integers(0, 5), max_size=4)
axes = st.lists(st.integers(0, 5), min_size=1, max_size=4)
counts = st.integers(1, 6)
generators = st.integers(0, 2**32).map(np.random.default_rng)


def array(rng, dtype, shape):
    """Random bits, NaNs included, with the axes in a random order in memory."""
    dtype = np.dtype(getattr(ml_dtypes, dtype, dtype))
    order = rng.permutation(len(shape))
    raw = rng.integers(2 if dtype.kind == "b" else 256, size=int(np.prod(shape)) * dtype.itemsize)
    values = raw.astype(np.uint8).view(dtype).reshape([shape[axis] for axis in order])
    return values.transpose(np.argsort(order))


def tensor(rng, dtype, shape):
    values = array(rng, dtype, shape)
    if dtype in TORCH_ONLY:
        return torch.from_numpy(values.view(f"i{values.itemsize}")).view(getattr(torch, dtype))
    return torch.from_numpy(values)


# A layout is a function that makes one sample from a generator.
leaves = st.one_of(
    st.builds(lambda d, s: lambda rng: tensor(rng, d, s), dtypes, shapes),
    st.builds(lambda d, s: lambda rng: array(rng, d, s), st.sampled_from(CONVERTIBLE), shapes),
    st.sampled_from(
        [
            lambda rng: int(rng.integers(-(2**63), 2**63)),
            lambda rng: rng.normal(),
            lambda rng: bool(rng.integers(2)),
            lambda rng: np.float32(rng.normal()),
            lambda rng: np.int16(rng.integers(1000)),
            lambda rng: "é\0" * rng.integers(3),
            lambda rng: rng.bytes(rng.integers(3)),
        ]
    ),
)


def containers(inner):
    keys = st.text("ab.", max_size=2) | st.integers(-1, 2)
    return st.one_of(
        st.builds(
            lambda kind, parts: lambda rng: kind({key: part(rng) for key, part in parts.items()}),
            st.sampled_from([dict, collections.OrderedDict, collections.UserDict]),
            st.dictionaries(keys, inner, max_size=3),
        ),
        st.builds(
            lambda kind, parts: lambda rng: kind(part(rng) for part in parts),
            st.sampled_from([list, tuple]),
            st.lists(inner, max_size=3),
        ),
        st.builds(lambda x, y: lambda rng: Point(x(rng), y(rng)), inner, inner),
    )


def with_string_lists(value):
    """Torch leaves the strings at a position in a tuple, and those under a key in a list."""
    if isinstance(value, collections.abc.Mapping):
        return type(value)({key: with_string_lists(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        items = [with_string_lists(item) for item in value]
        return Point(*items) if isinstance(value, Point) else items
    return value


@given(st.recursive(leaves, containers, max_leaves=8), counts, generators)
def test_transposing_stack_equals_default_collate(collate, layout, count, rng):
    samples = [layout(rng) for _ in range(count)]
    expected = with_string_lists(default_collate(samples))
    assert_same(bw.default_collate(samples), expected)
    assert_same(collate(samples, bw.Stack(sequences="transpose"), framework="torch").data, expected)


@given(dtypes, axes, counts, generators, st.data())
def test_stack_equals_torch_stack(collate, dtype, shape, count, rng, data):
    dim = data.draw(st.integers(-len(shape) - 1, len(shape)))
    samples = [tensor(rng, dtype, shape) for _ in range(count)]
    assert_same(collate(samples, bw.Stack(dim)).data, torch.stack(samples, dim))


@given(dtypes, axes, st.lists(st.integers(0, 4), min_size=1, max_size=6), generators, st.data())
def test_concat_equals_torch_cat(collate, dtype, shape, rows, rng, data):
    dim = data.draw(st.integers(-len(shape), len(shape) - 1))
    axis = dim % len(shape)
    tensors = [tensor(rng, dtype, [*shape[:axis], n, *shape[axis + 1 :]]) for n in rows]
    expected = {
        "x": torch.cat(tensors, dim),
        "batch_idx": torch.repeat_interleave(torch.tensor(rows)),
        "ptr": torch.tensor([0, *itertools.accumulate(rows)]),
    }
    assert_same(collate([{"x": x} for x in tensors], bw.Concat(dim, ptr="ptr")).data, expected)


@given(
    st.sampled_from(["int8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]),
    st.lists(st.integers(0, 4), max_size=2),
    st.lists(st.integers(0, 40), min_size=1, max_size=6),
    st.integers(-100, 100),
    st.sampled_from(["left", "right"]),
    generators,
)
def test_pad_equals_pad_sequence(collate, dtype, trailing, lengths, value, side, rng):
    tensors = [tensor(rng, dtype, [n, *trailing]) for n in lengths]
    ones = [torch.ones(n, dtype=torch.bool) for n in lengths]
    expected = {
        "x": pad_sequence(tensors, batch_first=True, padding_value=value, padding_side=side),
        "mask": pad_sequence(ones, batch_first=True, padding_side=side),
        "lengths": torch.tensor(lengths),
    }
    strategy = bw.Pad(value, side=side, mask="mask", lengths="lengths")
    assert_same(collate([{"x": x} for x in tensors], strategy).data, expected)


@given(st.sampled_from(CONVERTIBLE), st.integers(1, 4), counts, st.booleans(), generators)
def test_padding_every_axis_equals_numpy_pad(collate, dtype, rank, count, on_left, rng):
    samples = [array(rng, dtype, rng.integers(5, size=rank)) for _ in range(count)]
    multiples = rng.integers(1, 4, size=rank)
    target = -(-np.max([x.shape for x in samples], axis=0) // multiples) * multiples
    expected = [
        np.pad(
            x, [(gap, 0) if on_left else (0, gap) for gap in target - x.shape], constant_values=1
        )
        for x in samples
    ]
    strategy = bw.Pad(1, side="left" if on_left else "right", multiple_of=multiples.tolist())
    assert_same(collate(samples, strategy).data, np.stack(expected))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "complex128"])
def test_batches_large_enough_for_threads_and_fragments_equal_torch(collate, dtype):
    rng = np.random.default_rng(0)
    tensors = [tensor(rng, dtype, [int(rows), 331, 3]) for rows in rng.integers(500, 900, size=7)]
    assert_same(collate(tensors, bw.Concat()).data, torch.cat(tensors))
    assert_same(collate(tensors, bw.Pad(7)).data, pad_sequence(tensors, True, 7))
    equal = [x[:500] for x in tensors]
    for dim in range(4):
        assert_same(collate(equal, bw.Stack(dim)).data, torch.stack(equal, dim))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_many_rows_of_pieces_of_every_size_equal_torch_cat(collate, dtype):
    rng = np.random.default_rng(0)
    tensors = [tensor(rng, dtype, [301, width]) for width in [*range(70), 5, 5, 5, 255, 256, 257]]
    assert_same(collate(tensors, bw.Concat(1, batch_idx=None)).data, torch.cat(tensors, 1))


@pytest.mark.parametrize("side", ["left", "right"])
def test_batches_that_are_largely_padding_equal_numpy_pad(collate, side):
    rng = np.random.default_rng(0)
    shapes = [(2, 90, 700), (3, 1, 1), (1, 0, 9), (2, 40, 300), (2, 40, 300), (3, 100, 2)]
    samples = [array(rng, "float32", shape) for shape in shapes]
    gaps = [np.subtract((3, 100, 700), shape) for shape in shapes]
    expected = [
        np.pad(sample, [(n, 0) if side == "left" else (0, n) for n in gap], constant_values=-1.5)
        for sample, gap in zip(samples, gaps, strict=True)
    ]
    assert_same(collate(samples, bw.Pad(-1.5, side=side)).data, np.stack(expected))


def test_large_conversion_equals_numpy_or_names_the_first_value_that_does_not_fit(collate):
    samples = list(np.arange(600_000).reshape(6, -1))
    strategy = bw.Stack(dtype="int32")
    assert_same(collate(samples, strategy).data, np.array(samples, np.int32))
    samples[4][70_000], samples[5][0] = 2**40, 2**41
    with pytest.raises(bw.CollateError, match=f"sample 4: the value {2**40} does not fit"):
        collate(samples, strategy)


@given(st.lists(st.sampled_from(CONVERTIBLE), min_size=2, max_size=4))
def test_mixed_dtypes_promote_as_in_numpy(collate, names):
    samples = [np.array([1, 0], name) for name in names]
    assert_same(collate(samples).data, np.array([[1, 0]] * len(names), np.result_type(*names)))


@given(st.lists(st.floats(allow_nan=False), min_size=1), st.sampled_from(["float16", "float32"]))
def test_floats_round_as_in_numpy(values, dtype):
    with np.errstate(over="ignore"):
        expected = np.array(values).astype(dtype)
    assert_same(bw.collate(values, bw.Stack(dtype=dtype)).data, expected)


@pytest.mark.parametrize("narrow", [torch.float16, torch.bfloat16])
def test_16_bit_floats_convert_as_in_torch_at_every_value_and_tie(narrow):
    every = torch.arange(-(2**15), 2**15).to(torch.int16).view(narrow)
    every = every[~every.isnan()]
    assert_same(bw.collate([every], bw.Stack(dtype="float32")).data[0], every.float())
    finite = every[every.isfinite()].double().sort().values
    ties = ((finite[1:] + finite[:-1]) / 2).float()
    near = torch.cat([ties, ties.nextafter(ties * 2), ties.nextafter(ties / 2)])
    assert_same(bw.collate([near], bw.Stack(dtype=narrow)).data[0], near.to(narrow))
