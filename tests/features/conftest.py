import pytest

from hglib.features.reducers import SegmentWriter


@pytest.fixture
def replayed_texts(monkeypatch):
    """The responses whose token states or attention the simulated model gives, in order."""
    texts, responses, reduce = [], [], SegmentWriter.reduce

    def record_response(writer, reducer, tokenized, response):
        if not responses or responses[-1] is not response:
            responses.append(response)
            texts.append("".join(response.pieces))
        reduce(writer, reducer, tokenized, response)

    monkeypatch.setattr(SegmentWriter, "reduce", record_response)
    return texts
