"""How often each verdict comes out on studies whose truth is known.

python -m benchmarks.verdict                          the simulated families, 40 studies each
python -m benchmarks.verdict --families noise twins   only these
python -m benchmarks.verdict --data DIR               also those derived from the recorded run
python -m benchmarks.verdict --planning               follows `groups_needed` from pilot studies

Each row is printed when its family ends.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

import hglib as hg
from tests import simulated_studies
from tests.conftest import load_recorded

RECORDED_FAMILIES = ("weak", "relabelled", "subset")
OUTCOMES = ("adds", "negligible", "inconclusive", "refused")
PILOT_GROUPS, PLANNED_PRECISION, PLANNED_GAIN = 200, 0.01, 0.03


def make_study(family, seed, record_count, data_directory):
    if family not in RECORDED_FAMILIES:
        error_rate = 0.3 if family == "signal" or seed % 2 else 0.1
        return simulated_studies.study(family, seed, error_rate, record_count // 3)
    recorded = load_recorded(data_directory)
    if family == "relabelled":
        return simulated_studies.relabel(recorded, seed)
    if family == "weak":
        return simulated_studies.plant_weak_signal(recorded, seed, record_count)
    return simulated_studies.draw_subset(recorded, seed, record_count)


def analyse_study(family, seed, options):
    study = make_study(family, seed, options.records, options.data)
    return hg.attempt(hg.conditional_gain, **study, **get_protocol(seed, options))


def get_protocol(seed, options):
    # Fewer resamples than the default only add a little noise to an interval's ends.
    return {"seed": seed, "n_boot": 2000, "repetitions": options.repetitions}


def print_family(family, seeds, options):
    outcomes = Parallel(options.jobs)(
        delayed(analyse_study)(family, seed, options) for seed in seeds
    )
    results = [outcome for outcome in outcomes if isinstance(outcome, hg.Result)]
    counts = Counter(result.verdict for result in results)
    counts["refused"] = len(outcomes) - len(results)
    cells = [
        f"`{family}`",
        f"{results[0].n if results else options.records:,}",
        options.repetitions,
    ]
    cells += [len(seeds), sum(result.gain.low > 0 for result in results)]
    cells += [counts[outcome] for outcome in OUTCOMES]
    for name in ("gain", "strict_gain"):
        estimates = [getattr(result, name).estimate for result in results]
        cells.append(f"{np.mean(estimates):+z.4f}" if results else "")
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    if family == "clustered":
        truth = simulated_studies.compute_clustered_gain()
        miss_count = sum(result.rules_out < truth for result in results)
        print(
            f"`rules_out` is below the true {truth:.4f} in {miss_count} of {len(results)}",
            flush=True,
        )


def follow_pilot(seed, options):
    """Return whether the studies that a pilot asks for reach its precision, and get "adds"."""

    def analyse(seed, group_count):
        study = simulated_studies.study("signal", seed, 0.3, group_count)
        return hg.conditional_gain(**study, **get_protocol(seed, options))

    pilot = analyse(seed, PILOT_GROUPS)
    sizes = pilot.groups_needed(PLANNED_PRECISION), pilot.groups_needed(gain=PLANNED_GAIN)
    precise, powered = (analyse(seed + 10_000 * index, size) for index, size in enumerate(sizes, 1))
    half_width = (precise.strict_gain.high - precise.strict_gain.low) / 2
    return *sizes, half_width, half_width <= PLANNED_PRECISION, powered.verdict == "adds"


def print_planning(seeds, options):
    rows = Parallel(options.jobs)(delayed(follow_pilot)(seed, options) for seed in seeds)
    for_precision, for_power, half_widths, is_precise, adds = zip(*rows, strict=True)
    print(
        f"From {len(rows)} pilots of {PILOT_GROUPS} groups. For ±{PLANNED_PRECISION}: a median of "
        f"{np.median(for_precision):.0f} groups, a mean half-width of {np.mean(half_widths):.4f}, "
        f"reached {sum(is_precise)} times. For a gain of {PLANNED_GAIN}: a median of "
        f'{np.median(for_power):.0f} groups, "adds" {sum(adds)} times.'
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "--families", nargs="+", choices=[*simulated_studies.FAMILIES, *RECORDED_FAMILIES]
    )
    parser.add_argument("--planning", action="store_true")
    parser.add_argument("--studies", type=int, default=40)
    parser.add_argument("--records", type=int, default=1200)
    parser.add_argument("--first-seed", type=int, default=5000)  # the recipe was tuned below this
    parser.add_argument("--repetitions", type=int, default=3)
    parser.add_argument("--data", type=Path, help="holds recorded/choice-records.csv")
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.studies)
    if options.planning:
        return print_planning(seeds, options)
    families = options.families or [
        *simulated_studies.FAMILIES,
        *(RECORDED_FAMILIES if options.data else ()),
    ]
    if not options.data and set(families) & set(RECORDED_FAMILIES):
        parser.error(f"the families {', '.join(RECORDED_FAMILIES)} need --data")
    print(
        "| States | Records | Repetitions | Studies | Paper's test passes | Adds | Negligible | "
        "Inconclusive | Refused | Mean gain | Mean strict gain |\n|---|" + "--:|" * 10
    )
    for family in families:
        print_family(family, seeds, options)


if __name__ == "__main__":
    main()
