"""Prints the device, and a simulated study's gains with their intervals, for `benchmarks.gpu`."""

import json
import sys

import hglib as hg
from hglib.tensors import resolve_device
from tests.simulated_studies import study


def compute_figures(groups, protocol):
    result = hg.conditional_gain(**study("signal", 0, 0.3, groups=groups), **protocol)
    gains = filter(None, (result.gain, result.strict_gain))
    return resolve_device(result.device).type, [
        end for gain in gains for end in (gain.estimate, gain.low, gain.high)
    ]


if __name__ == "__main__":
    print(json.dumps(compute_figures(*json.loads(sys.argv[1]))))
