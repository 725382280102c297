"""Whatever a worker sends, the judge gets a typed message or a clean refusal."""

import contextlib
import json
import socket
import struct

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.judge.audit.trace import cut_into_windows
from harness.judge.outputs import OutputReader
from harness.judge.rejection import Rejection
from harness.process.channel import Channel, ChannelClosed, parse_message
from harness.runtime.shared_buffer import SharedBuffer
from harness.schema.codec import DecodeError, decode, encode
from harness.schema.messages import Activity, OutputNode, Raised, Returned, Trace

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=200)
REPLIES = (Returned, Raised, Trace)
KEYS = st.sampled_from(["output", "reading", "kind", "shape", "children", "event_us", "names", "activities"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["tensor", "tuple", ""]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)
SIZES = st.sampled_from([-1, 0, 1, 3, 4096, 2**21, 2**62, 2**70])
NODES = st.recursive(
    st.builds(
        OutputNode,
        kind=st.sampled_from(["tensor", "scalar", "other"]),
        name=st.sampled_from(["float32", "bool", "qint8", "nn", "Tensor", ""]),
        shape=st.lists(SIZES, max_size=3).map(tuple),
        offset=st.none() | SIZES,
        value=st.sampled_from([None, 1, "text", [1]]),
    ),
    lambda inner: st.builds(
        OutputNode,
        kind=st.sampled_from(["tuple", "list", "dict"]),
        name=st.sampled_from(["max", "__all__", "tuple"]),
        children=st.lists(inner, max_size=3).map(tuple),
        keys=st.sampled_from([(), ("a",)]),
    ),
    max_leaves=5,
)
BUFFER = SharedBuffer(torch.device("cpu"), 1 << 20)


@SEEDED
@given(st.sampled_from(REPLIES), JSON)
def test_any_json_is_decoded_or_refused(kind, body):
    with contextlib.suppress(DecodeError):
        assert isinstance(
            parse_message(json.dumps({"type": kind.__name__, "body": body}).encode(), REPLIES), kind
        )


@SEEDED
@given(st.binary())
def test_noise_is_refused(raw):
    with pytest.raises(DecodeError):
        parse_message(raw, REPLIES)


@SEEDED
@given(NODES)
def test_any_output_description_survives_the_codec_and_stays_inside_the_buffer(node):
    assert decode(OutputNode, json.loads(json.dumps(encode(node)))) == node
    try:
        output = OutputReader(BUFFER, 4096).read(node)
    except Rejection as rejection:
        assert rejection.finding.rule == "tampering"
    else:
        assert not isinstance(output, torch.Tensor) or output.nbytes <= BUFFER.size_bytes - 4096


@SEEDED
@given(st.lists(st.builds(Activity, st.integers(-1, 5), st.integers(0, 1), SIZES, SIZES), max_size=6))
def test_any_trace_is_cut_or_refused(activities):
    trace = Trace(("kh_evict", "kh_blocker", "kh_fence", "Memset", "own"), tuple(activities), ())
    with contextlib.suppress(Rejection):
        assert len(cut_into_windows(trace, [(1, 1)])) == 1


@pytest.mark.parametrize(
    ("raw", "error"),
    [
        (struct.pack("<IQ", 2**31, 0), DecodeError),
        (struct.pack("<IQ", 2, 5), DecodeError),
        (struct.pack("<IQ", 50_000, 0) + b"[" * 50_000, DecodeError),
        (struct.pack("<IQ", 10, 0) + b"{", ChannelClosed),
    ],
    ids=["too long", "with a pickle", "too deep", "cut short"],
)
def test_bad_frames_are_refused(raw, error):
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            theirs.sendall(raw)
        with pytest.raises(error):
            Channel(ours).receive(*REPLIES, timeout_s=30)


def test_a_list_of_numbers_holds_only_floats():
    assert list(map(type, decode(tuple[float, ...], [1.5, 2]))) == [float, float]
    for stranger in ("2", True, None, [2.0]):
        with pytest.raises(DecodeError, match="expected a number"):
            decode(tuple[float, ...], [1.5, stranger])
