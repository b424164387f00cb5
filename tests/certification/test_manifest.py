"""A mistake in a manifest gets the file, the key and a suggestion."""

import re
from datetime import date

import pytest

from edge_cts.reports.certification.manifest import read_claim, starter_manifest
from edge_cts.reports.toml_files import SIZE_LIMIT, BadFile

MANIFEST = """\
vendor = "Äcme"
product = "Rocket"
backend = "acme"
targets = ["host"]
precisions = ["fp32"]
profiles = ["vision"]

[[waiver]]
cases = ["relu/*"]
verdict = "crash"
reason = "It falls over."
link = "https://example.com/1"
expires = 2030-06-01
"""


def read(tmp_path, content, today=date(2030, 6, 1)):
    (tmp_path / "claim.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_claim(tmp_path / "claim.toml", today)[1]


@pytest.mark.parametrize(
    "saved",
    [
        MANIFEST.replace("\n", "\r\n").encode("utf-8-sig"),
        MANIFEST.replace("2030-06-01", '"2030-06-01"'),
        MANIFEST.replace('"fp32"', '" fp32 ",').strip(),
        MANIFEST.replace('"fp32"', '"FP32"'),
        MANIFEST.replace('"It falls over."', '"""\nIt falls over."""') + "# torch.ops.aten.relu.default = 1",
    ],
)
def test_it_reads_the_same_as_people_save_it(tmp_path, saved):
    assert read(tmp_path, saved) == read(tmp_path, MANIFEST)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("profiles", "profile", "profile: unknown key; did you mean profiles"),
        ("[[waiver]]", "[[waivers]]", "waivers: unknown key; did you mean waiver"),
        ("[[waiver]]", "[waiver]", "waiver: must be a list, written [[waiver]]"),
        ("[[waiver]]", "", "cases: unknown key; it belongs below a [[waiver]] heading"),
        ("expires", "expiry", "waiver 1 expiry: unknown key; did you mean expires"),
        ("expires", 'vendor = "A"\nexpires', "waiver 1 vendor: unknown key; it belongs at the top"),
        ("expires = 2030-06-01", "", "waiver 1 expires: the key is missing; add it, as in expires = 2030-12-31"),
        ("2030-06-01", '"01/06/2030"', "waiver 1 expires: must be a date, written year first"),
        ("2030-06-01", "01/06/2030", "line 13, column 12) in 'expires = 01/06/2030'; write a date as 2030-12-31"),
        ("2030-06-01", "2030-05-31", "waiver 1 (relu/*) expired on 2030-05-31"),
        ('"crash"', '"invalid"', "waiver 1 verdict: input should be 'wrong-result'"),
        ("It falls over.", " ", "waiver 1 reason: may not be empty"),
        ("https://example.com/1", "javascript:x", "waiver 1 link: must be the address"),
        ('["host"]', '"host"', 'targets: must be a list, such as ["a", "b"]'),
        ('["host"]', "[]", "targets: may not be empty"),
        ('["host"]', '["host", "host"]', "targets: host is listed twice"),
        ('"Rocket"', "2.1", "product: must be text in quotes"),
        ('"Rocket"', "Rocket", "put text in quotes"),
        ('"Rocket"', "\u201cRocket\u201d", "use straight quotes"),
        ('"Rocket"', '"C:\\Users"', "single quotes"),
        ("product =", "product:", "write key = value"),
        ("product", "vendor", "it is given twice"),
        ('"fp32"', '"FP-32"', "precisions 1: unknown precision 'fp-32'; did you mean fp32"),
        ('"fp32"', '"fp32", "FP32"', "precisions: fp32 is listed twice"),
        ("vendor", "a.'b'. \"c\".d", "unknown key a.'b'"),
        ('"fp32"', '"int8"', "precisions: vision needs one of fp32, fp16"),
        ('"fp32"', '"fp32", "int8"', "precisions: no profile that is claimed covers int8; drop it, or claim quantized"),
        ('"vision"', '"vison"', "profiles: unknown profile 'vison'; did you mean vision"),
        ('"vision"', '"vision", "vision@1"', "profiles: vision is listed twice"),
        ("vendor", "format = 2\nvendor", "it has format 2"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    with pytest.raises(BadFile, match=f"claim.toml: .*{re.escape(message)}"):
        read(tmp_path, MANIFEST.replace(old, new, 1))


def test_a_huge_file_is_refused(tmp_path):
    with pytest.raises(BadFile, match="8 MB"):
        read(tmp_path, b"#" * (SIZE_LIMIT + 1))


@pytest.mark.parametrize(
    ("precisions", "claimed"), [(["int8", "fp16"], (("vision",), ("fp16",))), (["int8"], (("quantized",), ("int8",)))]
)
def test_the_starter_reads_as_it_is_and_with_its_waiver_uncommented(tmp_path, precisions, claimed):
    text = starter_manifest("acme:Backend", precisions, {"soc": 'A"1'})
    manifest = read(tmp_path, text)
    assert (manifest.profiles, manifest.precisions) == claimed and manifest.backend_options == {"soc": 'A"1'}
    before, heading, example = text.partition("# [[waiver]]")
    assert len(read(tmp_path, before + re.sub("(?m)^# ", "", heading + example), date.today()).waiver) == 1
