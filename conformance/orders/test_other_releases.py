"""The adapters on other releases than the installed ones. These tests install them under build/."""

import json
import os

import pytest

from conformance.orders.record import FETCHED, FOLDER
from conformance.releases import output_under

pytestmark = pytest.mark.skipif(
    os.environ.get("PIPEPROOF_REQUIRE_FRAMEWORKS") != "1", reason="only in `make conformance`"
)


@pytest.mark.parametrize("requirement", FETCHED)
def test_the_recorded_orders_are_current(requirement):
    recorded = FOLDER / f"{requirement.replace('==', '-')}.jsonl"
    live = output_under(requirement, "conformance.orders.record", *FETCHED[requirement])
    assert live == recorded.read_text()


@pytest.mark.parametrize("requirement", ["paddlepaddle==2.6.2", "paddlepaddle==3.0.0"])
def test_paddles_backward_forward_overlap(requirement):
    call = "check paddle:1F1B --pp 3 --microbatches 6 --machine paddle --json --option"
    answer = json.loads(
        output_under(requirement, "pipeproof", *call.split(), "enable_backward_forward_overlap=1")
    )
    assert answer["release"] == requirement.replace("==", " ")
    assert (answer["verdict"], answer["comms"]) == ("ok", "own")
