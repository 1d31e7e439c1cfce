"""TLS, tokens, and who may use a session."""

import contextlib
import json
import pickle
import shutil
import subprocess

import grpc
import pytest
from certificates import Authority
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from processes import wait_until
from support import PROGRAM, serving

import batchwire as bw

SPEC = bw.Spec(bw.Stack(), 2)
RED, BLUE, OTHER = (name * 8 for name in ("red-", "blue-", "other-"))


def outcome(*arguments, **options):
    """The status's name, of a round trip."""
    try:
        (batch,) = bw.Client(*arguments, **options).batches([1, 2], SPEC)
    except bw.Error as error:
        return error.code
    assert batch.data.tolist() == [1, 2]
    return "OK"


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("tls"), "trusted")


@pytest.fixture
def stranger(tmp_path):
    return Authority(tmp_path, "stranger")


@pytest.fixture(scope="module")
def guarded(authority, tmp_path_factory):
    tokens = tmp_path_factory.mktemp("tokens") / "tokens"
    tokens.write_text(f"\ufeff# Teams\rred\t{RED}\r\nblue {BLUE} \n")
    flags = [*authority.server_flags(), "--token-file", tokens, "--health", "127.0.0.1:0"]
    with serving(*flags) as server:
        server.health = server.stdout.readline().split()[-1]
        yield server


def tls_channel(server, authority):
    credentials = grpc.ssl_channel_credentials(authority.cert.read_bytes())
    return grpc.secure_channel(server.address, credentials)


@pytest.mark.parametrize(
    ("token", "code"),
    [
        (RED, "OK"),
        (None, "UNAUTHENTICATED"),
        (OTHER, "UNAUTHENTICATED"),
        (RED[:-1], "UNAUTHENTICATED"),
    ],
)
def test_only_a_known_token_is_let_in(guarded, authority, token, code):
    assert outcome(guarded.address, token, authority.cert) == code


def test_client_refuses_a_server_that_it_cannot_trust(guarded, authority, stranger):
    for tls in (stranger.cert, True, None, bw.Tls(authority.cert, server_name="elsewhere")):
        assert outcome(guarded.address, RED, tls) == "UNAVAILABLE"


def test_every_call_but_health_needs_the_token(guarded, authority, stock):
    methods = stock.service.DESCRIPTOR.services_by_name["BatchService"].methods
    assert len(methods) >= 10
    with tls_channel(guarded, authority) as secure, grpc.insecure_channel(guarded.health) as plain:
        # The port for health checks has no TLS, so even a good token does nothing there.
        for channel, metadata in [(secure, []), (plain, [("authorization", f"Bearer {RED}")])]:
            for method in methods:
                call = channel.stream_stream(f"/batchwire.v1.BatchService/{method.name}")
                with pytest.raises(grpc.RpcError) as refusal:
                    list(call(iter([b""]), metadata=metadata))
                assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED, method.name
            health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
            assert health.status == health_pb2.HealthCheckResponse.SERVING


def test_watching_health_cannot_take_every_thread(guarded, authority):
    with grpc.insecure_channel(guarded.health) as channel:
        watch = health_pb2_grpc.HealthStub(channel).Watch
        watches = []
        for _ in range(300):
            watches.append(watch(health_pb2.HealthCheckRequest()))
            with contextlib.suppress(grpc.RpcError):
                next(watches[-1])
        assert "pad" in bw.Client(guarded.address, RED, authority.cert).strategies()
        assert "call Check" in watches[-1].details()


def test_reflection_needs_the_token(guarded, authority):
    requests = [reflection_pb2.ServerReflectionRequest(list_services="")]
    with tls_channel(guarded, authority) as channel:
        ask = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
        with pytest.raises(grpc.RpcError):
            next(ask(iter(requests)))
        answer = next(ask(iter(requests), metadata=[("authorization", f"Bearer {RED}")]))
    assert "batchwire.v1.BatchService" in str(answer)


def test_session_belongs_to_the_identity_that_made_it(guarded, authority, stock):
    red, blue = (bw.Client(guarded.address, token, authority.cert) for token in (RED, BLUE))
    session = red.session("red's", SPEC)
    for attempt in ((), (SPEC,), (SPEC, {})):
        with pytest.raises(bw.Error, match="belongs to another identity"):
            blue.session("red's", *attempt)
    named = {"session": {"name": "red's"}}
    with tls_channel(guarded, authority) as channel:
        stub = stock.service_pb2_grpc.BatchServiceStub(channel)
        as_blue = {"metadata": [("authorization", f"Bearer {BLUE}")]}
        for attempt in [
            lambda: next(stub.Produce(iter([stock.session.ProduceRequest(join=named)]), **as_blue)),
            lambda: next(stub.Consume(iter([stock.session.ConsumeRequest(join=named)]), **as_blue)),
            lambda: stub.FinishSession(stock.session.FinishSessionRequest(**named), **as_blue),
            lambda: stub.AbortSession(stock.session.AbortSessionRequest(**named), **as_blue),
            lambda: stub.DeleteSession(stock.session.DeleteSessionRequest(**named), **as_blue),
        ]:
            with pytest.raises(grpc.RpcError) as refusal:
                attempt()
            assert refusal.value.code() == grpc.StatusCode.PERMISSION_DENIED
        assert not stub.ListSessions(stock.session.ListSessionsRequest(), **as_blue).sessions
    with pickle.loads(pickle.dumps(session)).producer() as producer:
        producer.send(7)
    assert [batch.data.tolist() for batch in session.consumer()] == [[7]]


def test_mutual_tls_admits_only_its_authoritys_clients_each_to_its_own(authority, stranger):
    with serving(*authority.server_flags(), "--tls-client-ca", authority.cert) as server:
        for tls in (authority.cert, stranger.client("red", trusting=authority)):
            assert outcome(server.address, tls=tls) == "UNAVAILABLE"
        bw.Client(server.address, tls=authority.client("red")).session("red's", SPEC)
        # A renewed certificate is the same identity.
        assert bw.Client(server.address, tls=authority.client("red")).session("red's").status()
        with pytest.raises(bw.Error, match='another identity than "blue"'):
            bw.Client(server.address, tls=authority.client("blue")).session("red's")


def test_tokens_are_reloaded_and_never_logged(tmp_path, capfd):
    tokens, own = tmp_path / "tokens", tmp_path / "own"
    for file in (tokens, own):
        file.write_text(RED + "\n")
    with serving("--token-file", tokens) as server:
        client = bw.Client(server.address, own)
        session = client.session("kept", SPEC)
        tokens.write_text(BLUE)
        assert outcome(server.address, own) == "UNAUTHENTICATED"
        own.write_text(BLUE)
        assert session.status()["state"] == "running"
        tokens.write_text(f"too many words {OTHER}")
        assert [outcome(server.address, token) for token in (BLUE, OTHER)] == [
            "OK",
            "UNAUTHENTICATED",
        ]
    logged = capfd.readouterr().err + repr(bw.Client(server.address, RED))
    assert "keeping_earlier_tokens" in logged
    assert not any(token in logged for token in (RED, BLUE, OTHER))


def test_certificate_is_reloaded_while_streams_go_on(authority, stranger, tmp_path):
    cert, key = (shutil.copy(file, tmp_path) for file in authority.issue("old", "IP:127.0.0.1"))
    with serving("--tls-cert", cert, "--tls-key", key) as server:
        stream = bw.Client(server.address, tls=authority.cert).batches(range(10**9), SPEC)
        assert next(stream).step == 0
        for new, old in zip(stranger.issue("new", "IP:127.0.0.1"), (cert, key), strict=True):
            shutil.copy(new, old)
        wait_until(lambda: outcome(server.address, tls=stranger.cert) == "OK")
        assert outcome(server.address, tls=authority.cert) == "UNAVAILABLE"
        assert all(next(stream).step == step for step in range(1, 5000))


def test_token_does_not_leave_the_machine_unencrypted():
    with pytest.raises(bw.CollateError, match="unencrypted"):
        bw.Client("elsewhere.invalid:1", RED).strategies()


def test_listening_beyond_loopback_needs_both_tls_and_authentication(authority, tmp_path):
    (tmp_path / "tokens").write_text(RED)
    for flags in ([], authority.server_flags(), ["--token-file", tmp_path / "tokens"]):
        command = [PROGRAM, "serve", "--listen", "0.0.0.0:0", *flags]
        result = subprocess.run(command, capture_output=True, text=True, timeout=30)
        assert (result.returncode, "anyone who can reach" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no token"),
        ("short", "under 16 characters"),
        (f"a {RED}\nb {RED}", "line 2 .* another name"),
        (f"{RED} # ours", "line 1 .* is not TOKEN or NAME TOKEN"),
    ],
)
def test_bad_token_file_is_explained_without_its_secrets(tmp_path, text, message):
    (tmp_path / "tokens").write_text(text)
    with pytest.raises(bw.CollateError, match=message) as refusal:
        bw.Server(token_file=tmp_path / "tokens")
    assert RED not in str(refusal.value)


def test_key_of_another_certificate_is_refused_at_the_start(authority):
    (cert, _), (_, key) = authority.issue("one"), authority.issue("other")
    with pytest.raises(bw.CollateError, match="does not hold the unencrypted key"):
        bw.Server(tls_cert=cert, tls_key=key)


def test_sessions_command_shows_its_own_identitys(guarded, authority, tmp_path):
    bw.Client(guarded.address, BLUE, authority.cert).session("blue's", SPEC)
    (tmp_path / "token").write_text(BLUE)
    flags = ["--json", "--tls-ca", authority.cert, "--token-file", tmp_path / "token"]
    output = subprocess.check_output([PROGRAM, "sessions", guarded.address, *flags])
    assert [each["id"]["name"] for each in json.loads(output)["sessions"]] == ["blue's"]
