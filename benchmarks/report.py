"""Records of jobs as ratios beside their targets: Markdown tables, and a chart."""

import statistics
from typing import NamedTuple

from benchmarks.harness import arrives


class Verdict(NamedTuple):
    peer: str = "none arrives"
    seconds: float | None = None
    ratio: float | None = None
    """The peer's time over ours."""
    bound: bool = False
    """Whether the peer was stopped, so that the ratio is at least this."""


def _arrived(result, record):
    return "seconds" in result and arrives(result.get("value"), record["optimum"], record["accuracy"])


def verdict(record):
    ours, peers = record["ours"], record["peers"]
    times = {name: result["seconds"] for name, result in peers.items() if _arrived(result, record)}
    bound = not times
    times = times or {name: each["slower_than"] for name, each in peers.items() if "slower_than" in each}
    if not times:
        return Verdict()
    name = min(times, key=times.get)
    ratio = times[name] / ours["seconds"] if _arrived(ours, record) else None
    return Verdict("all were stopped" if bound else name, times[name], ratio, bound)


def duration(seconds):
    unit, size = next(
        each for each in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9), ("s", 0)) if seconds >= each[1]
    )
    return f"{float(f'{seconds / (size or 1):.3g}'):g} {unit}"


def _times(ratio, bound=False):
    return f"{'over ' * bound}{float(f'{ratio:.3g}'):g}×"


def outcome(result, record):
    """One contender's result in words."""
    if "slower_than" in result:
        return f"slower than {duration(result['slower_than'])}"
    gap = f"{result['value'] / record['optimum'] - 1:.0e}" if "value" in result and record["optimum"] else ""
    if result.get("failure", "never arrives") != "never arrives":
        return result["failure"].replace("|", "/")
    if not _arrived(result, record):
        return f"never arrives (ends {gap} above)"
    facts = [f"tol {result['tol']:g}"] if result["tol"] else []
    facts += [f"objective {result['value']:.4g}"] if "value" in result and not record["accuracy"] else []
    facts += [f"{result['bytes'] / 1e6:.1f} MB"] if "bytes" in result else []
    return duration(result["seconds"]) + (f" ({', '.join(facts)})" if facts else "")


def _met(job, record, found):
    if not _arrived(record["ours"], record):
        return "NO"
    if found.ratio is None or not (job.faster or job.at_most):
        return ""
    met = found.ratio >= (job.faster or 1 / job.at_most)
    if "bytes" in record["ours"]:
        # With no limit of its own, memory may grow as much as time may.
        limit = job.most_bytes or job.at_most * record["peers"][found.peer]["bytes"]
        met &= record["ours"]["bytes"] <= limit
    return "yes" if met else "unknown" if found.bound else "NO"


def row(job, record):
    found, ours = verdict(record), record["ours"]
    name = job.name + (f" ({job.remark})" if job.remark else "") + " †" * record["saved_peers"]
    peer = record["peers"].get(found.peer)
    theirs = outcome(peer, record) if peer else f"over {duration(found.seconds)}" if found.bound else ""
    if found.ratio is None:
        ratio = ""
    else:
        ratio = f"{_times(1 / found.ratio)} the time" if job.at_most else _times(found.ratio, found.bound)
    target = f"at most {job.at_most:g}×" if job.at_most else f"{job.faster:.3g}×" if job.faster else ""
    target += f", under {job.most_bytes / 1e6:g} MB" if job.most_bytes else ""
    first = duration(ours["first"]) if "first" in ours else ""
    return [name, outcome(ours, record), first, found.peer, theirs, ratio, target, _met(job, record, found)]


def details(record):
    results = [f"{name}: {outcome(result, record)}" for name, result in record["peers"].items()]
    return results + [f"not supported: {', '.join(record['absent'])}"] * bool(record["absent"])


def _table(header, rows):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def _done(group, records):
    return [(job, records[job.name]) for job in group.jobs if job.name in records]


def summary(groups, records):
    header = ["Job", "Schuss", "First run", "Fastest peer", "Its time", "Ratio", "Target", "Met"]
    parts = []
    for group in groups:
        if done := _done(group, records):
            parts += [f"### {group.title}", _table(header, [row(*each) for each in done])]
        found = [each for each in (verdict(record) for _, record in done) if each.ratio]
        if group.mean and found:
            mean = statistics.geometric_mean(each.ratio for each in found)
            parts.append(
                f"Geometric mean of {len(found)} of the {len(group.jobs)} jobs:"
                f" **{_times(mean, any(each.bound for each in found))}**. The target is {group.mean:g}×."
            )
    if any(record["saved_peers"] for record in records.values()):
        parts.append("† Only Schuss was timed. The peers' times are from an earlier run.")
    return "\n\n".join(parts)


def markdown(groups, records):
    machines = sorted({record["machine"] for record in records.values()})
    done = [each for group in groups for each in _done(group, records)]
    peers = _table(["Job", "Peers"], [[job.name, "; ".join(details(record))] for job, record in done])
    parts = ["## Results", *machines, summary(groups, records), "## Every peer", peers]
    return "\n\n".join(parts) + "\n"


def chart(groups, records, path):
    """A bar for each job that has a target, on a logarithmic scale from the peer's time."""
    from matplotlib.figure import Figure

    done = [(job, verdict(record)) for group in groups for job, record in _done(group, records) if job.faster]
    done = [(job, found) for job, found in done if found.ratio]
    if not done:
        return
    figure = Figure(figsize=(8, 1.3 + 0.21 * len(done)), layout="constrained")
    axes, places = figure.subplots(), range(len(done))
    ratios, targets = [found.ratio for _, found in done], [job.faster for job, _ in done]
    colours = [
        "#0072B2" if ratio >= target else "#E69F00" for ratio, target in zip(ratios, targets, strict=True)
    ]
    axes.barh(places, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.plot(targets, places, "|", color="black", markersize=9)
    for place, (job, found) in enumerate(done):
        end = max(found.ratio, job.faster, 1)
        axes.text(1.06 * end, place, _times(found.ratio, found.bound), va="center", size=8)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_yticks(places, [job.name for job, _ in done], size=8)
    axes.set(xscale="log", xlim=(0.8 * min(*ratios, 1), 2 * max(*ratios, *targets)), ylim=(len(done), -1))
    axes.set_xlabel("Times faster than the fastest peer. A tick marks the target; orange is a miss.")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.xaxis.set_minor_formatter("")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=120)
