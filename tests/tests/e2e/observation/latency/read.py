"""Reads an interval log with PyPI's hdrhistogram, and prints each tag's count and percentiles as JSON."""

import json
import sys

from hdrh.histogram import HdrHistogram
from hdrh.log import HistogramLogReader

DAY_NS = 86_400 * 10**9


def empty() -> HdrHistogram:
    return HdrHistogram(1, DAY_NS, 3)


def main(path: str, percentiles: list[float]) -> None:
    sums: dict[str, HdrHistogram] = {}
    reader = HistogramLogReader(path, empty())
    while (interval := reader.get_next_interval_histogram()) is not None:
        total = sums.setdefault(interval.get_tag(), empty())
        for step in interval.get_recorded_iterator():
            total.record_value(step.value_iterated_to, step.count_at_value_iterated_to)
    summary = {
        tag: {"count": total.get_total_count(), "ns": [total.get_value_at_percentile(p) for p in percentiles]}
        for tag, total in sums.items()
    }
    print(json.dumps(summary))


main(sys.argv[1], [float(text) for text in sys.argv[2:]])
