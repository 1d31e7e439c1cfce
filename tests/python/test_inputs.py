"""Samples as users really have them."""

import array
import collections
import dataclasses
import types

import ml_dtypes
import numpy as np
import pytest
import torch
from support import assert_same

import batchwire as bw

CLEAN = np.arange(24 * 50, dtype=np.float32).reshape(50, 8, 3)


class OnlyDlpack:
    def __init__(self, values):
        self.__dict__["values"] = values

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)


def laid_out(values, order):
    return values.transpose(order).copy().transpose(np.argsort(order))


SPELLINGS = {
    "strided": lambda x: np.repeat(x, 2, axis=2)[:, :, ::2],
    "channels first": lambda x: laid_out(x, (2, 0, 1)),
    "channels last": lambda x: laid_out(x, (0, 2, 1)),
    "negative strides": lambda x: x[::-1, :, ::-1].copy()[::-1, :, ::-1],
    "big-endian": lambda x: x.astype(">f4"),
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "unaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    "unmasked": np.ma.masked_array,
    "buffer": memoryview,
    "DLPack": OnlyDlpack,
    "torch at an offset": lambda x: torch.from_numpy(np.stack([x + 1, x]))[1],
    "torch negated": lambda x: torch._neg_view(torch.from_numpy(-x)),
    "torch negated and detached": lambda x: torch._neg_view(torch.from_numpy(-x)).detach(),
    "torch imag of conj": lambda x: torch.complex(torch.tensor(x), torch.tensor(-x)).conj().imag,
    "torch parameter": lambda x: torch.nn.Parameter(torch.from_numpy(x)),
    "lists of NumPy scalars": lambda x: [[list(row) for row in rows] for rows in x],
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_any_spelling_gives_what_a_clean_array_does(collate, spelling):
    batch = collate([SPELLINGS[spelling](CLEAN), CLEAN + 1], framework="numpy")
    assert_same(batch.data, np.stack([CLEAN, CLEAN + 1]))


@pytest.mark.parametrize("channels", [2, 3, 4, 5])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64"])
def test_interleaved_channels_are_separated(channels, dtype):
    image = np.arange(37 * 11 * channels).astype(dtype).reshape(37, 11, channels).transpose(2, 0, 1)
    assert_same(bw.collate([image]).data, image[None].copy())


def test_conjugated_and_broadcast_views_are_resolved(collate):
    values = torch.tensor([1 + 2j, 3 - 4j])
    batch = collate([values.conj(), values[:1].expand(2)])
    assert_same(batch.data, torch.tensor([[1 - 2j, 3 + 4j], [1 + 2j, 1 + 2j]]))


def test_other_buffers_are_tensors(collate):
    batch = collate([(bytearray(b"ab"), array.array("h", [1, -1]))])
    assert_same(batch.data, (np.array([[97, 98]], np.uint8), np.array([[1, -1]], np.int16)))


def test_python_scalars_have_fixed_dtypes(collate):
    assert_same(
        collate([(True, 1, 1.0, 1j)]).data, tuple(np.array([x]) for x in (True, 1, 1.0, 1j))
    )


def test_fields_match_by_name_in_any_order(collate):
    batch = collate([{"a": 1, "b": {"x": 2, "y": 3}}, {"b": {"y": 6, "x": 5}, "a": 4}])
    assert_same(
        batch.data, {"a": np.array([1, 4]), "b": {"x": np.array([2, 5]), "y": np.array([3, 6])}}
    )


def test_framework_mirrors_the_input_unless_set(collate):
    assert isinstance(collate([(1, np.ones(1))])[0], np.ndarray)
    assert isinstance(collate([(1, torch.ones(1))])[0], torch.Tensor)
    batch = collate([torch.ones(1, dtype=torch.bfloat16)], framework="numpy")
    assert_same(batch.data, np.ones((1, 1), ml_dtypes.bfloat16))


def test_outputs_are_writable_and_share_nothing_with_inputs(collate):
    sample = np.zeros(100_000)
    collate([sample]).data[:] = 1
    assert not sample.any()


def test_containers_come_back_as_their_own_types(collate):
    @dataclasses.dataclass(frozen=True, slots=True)
    class Example:
        x: int

        def __post_init__(self):
            assert isinstance(self.x, int)

    class NeedsName(dict):
        def __init__(self, name, **items):
            super().__init__(items)

    sample = (
        Example(1),
        collections.defaultdict(list, x=1),
        types.MappingProxyType({"x": 1}),
        NeedsName("n", x=1),
    )
    example, default, proxy, named = collate([sample]).data
    assert (type(example), default.default_factory, type(proxy), type(named)) == (
        Example,
        list,
        types.MappingProxyType,
        dict,
    )
    assert [x.tolist() for x in (example.x, default["x"], proxy["x"], named["x"])] == [[1]] * 4


def test_keys_of_any_type_come_back(collate):
    keys = ["1", 1, (1, 2), None, 2.5, b"x", "\udc80", 2**70]
    batch = collate([{key: i for i, key in enumerate(keys)}])
    assert_same(batch.data, {key: np.array([i]) for i, key in enumerate(keys)})


def test_none_and_empty_containers_in_every_sample_stay(collate):
    assert_same(collate([{"a": None, "b": {}, "c": ()}] * 2).data, {"a": None, "b": {}, "c": ()})


def test_text_that_is_not_utf8_comes_back(collate):
    batch = collate([bw.Sample("caf\udce9", "caf\udce9")])
    assert batch.data == batch.metadata == ["caf\udce9"]


def test_metadata_of_every_kind_comes_back_untouched(collate):
    metadata = [
        None,
        True,
        -(2**63),
        2**64 - 1,
        0.1,
        "",
        b"\0",
        [1, [None]],
        (1, "a"),
        {2: {}, "a": []},
        np.arange(3),
        torch.ones(2),
        0,
    ]
    assert_same(collate([bw.Sample(1, each) for each in metadata]).metadata, metadata)


def holding_itself():
    sample = {}
    sample["x"] = sample
    return sample


UNREADABLE = {
    "object": (object(), 'type "object" cannot be collated'),
    "huge int": (2**63, "does not fit in int64"),
    "string array": (np.array(["a"]), "not a supported dtype"),
    "object array": (np.array([None]), "not a supported dtype"),
    "date": (np.datetime64("2020-01-01"), "cannot be collated"),
    "masked": (np.ma.masked_array([1], [True]), "masked"),
    "sparse": (torch.ones(2).to_sparse(), "two sparse axes"),
    "meta": (torch.ones(2, device="meta"), "CPU"),
    "inexact list": ([2**53 + 1, 0.5], "would change"),
    "33 axes": (np.ones([1] * 33), "limit is 32"),
    "cycle": (holding_itself(), "nested over 32 deep"),
    "None": (None, "got None"),
    "string": ("a", "got string"),
}


@pytest.mark.parametrize("case", UNREADABLE)
def test_bad_value_names_the_sample_the_field_and_the_cause(collate, case):
    value, cause = UNREADABLE[case]
    with pytest.raises(bw.CollateError, match=f'sample 1, field "a.b.*{cause}'):
        collate([{"a": {"b": 1}}, {"a": {"b": value}}])


def test_field_names_are_escaped_in_errors(collate):
    with pytest.raises(bw.CollateError, match=r'field "a\\nb%s"'):
        collate([{"a\nb%s": object()}])


def test_zero_samples_is_an_error():
    with pytest.raises(ValueError, match="zero samples"):
        bw.collate([])


def test_metadata_argument_needs_a_value_for_each_sample():
    assert bw.collate(iter([1, 2]), metadata="ab").metadata == ["a", "b"]
    with pytest.raises(bw.CollateError, match="2 samples, but 1 metadata"):
        bw.collate([1, 2], metadata=["a"])


def test_batch_larger_than_any_cache_is_exact_at_odd_sizes():
    rng = np.random.default_rng(0)
    samples = [
        np.frombuffer(rng.bytes(size), np.uint8) for size in (35_000_001, 4099, 3, 2**25 + 5)
    ]
    batch = bw.collate(samples, bw.Concat(batch_idx=None))
    assert np.array_equal(batch.data, np.concatenate(samples))
