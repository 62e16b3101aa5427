import gzip
import zipfile

import pytest

import hglib as hg


def test_an_archive_over_the_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("hglib.data.files.MAX_DECOMPRESSED_BYTES", 1 << 20)
    (tmp_path / "big.json.gz").write_bytes(gzip.compress(b" " * (3 << 20)))
    with zipfile.ZipFile(tmp_path / "big.xml.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("big.xml", b" " * (3 << 20))
    for name in ("big.json.gz", "big.xml.zip"):
        with pytest.raises(hg.InputError, match="limit of 1 MB"):
            hg.read_catalog(tmp_path / name)
