"""Runs the manual's examples."""

import base64
import doctest
import json
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest
from support import PROGRAM, ROOT, run_python

PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if ">>>" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_print_what_the_page_says(page, server, stock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for commands in re.findall(r"```sh\n(openssl .*?)```", page.read_text(), re.S):
        subprocess.run(commands, shell=True, check=True, capture_output=True)
    text = page.read_text().replace("127.0.0.1:50051", server.address).replace("```", "\n")
    examples = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
    options = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.DocTestRunner(optionflags=options).run(examples).failed == 0


def test_manual_gives_every_flag_with_its_default():
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    usage = subprocess.check_output([PROGRAM, "--help"], text=True)
    flags = re.findall(r"^  (--[\w-]+) ?(\d\S*)?", usage, re.M)
    assert len(flags) > 20
    for flag, default in flags:
        assert re.search(f"`{flag}[` ]", manual)
        assert not default or flag == "--address" or f"| `{flag}` | `{default}` |" in manual


@pytest.mark.slow
def test_grpcurl_example_completes_a_round_trip(server):
    page = (ROOT / "docs/other-languages.md").read_text()
    command = re.search(r"```sh\n(grpcurl .*?)```", page, re.S)[1]
    output = subprocess.check_output(
        command.replace("127.0.0.1:50051", server.address), shell=True, text=True
    )
    response, _ = json.JSONDecoder().raw_decode(output)
    assert response["batch"]["outputs"][0]["field"]["shape"] == ["2", "3"]
    assert base64.b64decode(response["buffers"][0]) == b"abcd\0\0"
    assert [list(value.values()) for value in response["metadata"]] == [["7"], ["8"]]


def test_quickstart_streams_every_byte_of_the_standard_library():
    files = Path(sysconfig.get_path("stdlib")).rglob("*.py")
    texts = (file.read_bytes() for file in files if "site-packages" not in file.parts)
    expected = sum(len(re.sub(rb"[\r\n]", b"", text)) for text in texts)
    output = run_python((ROOT / "client/examples/quickstart.py").read_text())
    assert f" {expected:,} bytes" in output.splitlines()[-1]
