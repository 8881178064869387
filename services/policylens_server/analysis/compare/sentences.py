"""What differs in a region, in a sentence or two. The first agent is A, and the second B."""

from policylens.v1.summary_pb2 import ComparedRegion as Region
from policylens.v1.summary_pb2 import Comparison, PartGap, RegionVisits
from policylens_server.analysis.amounts import amount_in_words

PARTS_TOLD = 2
CLEAR_GAP = 0.3  # between the agents' shares of an action


def region_sentence(comparison: Comparison, region: Region) -> str:
    if comparison.state_count:
        return _of_same_states(comparison, region)
    counts = region.first.step_count, region.second.step_count
    if region.verdict == Region.VERDICT_UNSHARED:
        if 0 in counts:
            return f"Only {'A' if counts[0] else 'B'} goes here."
        return "Both go here, but too few of their states are alike to tell."
    if region.gaps:
        return _amounts(comparison, region, "In like states")
    totals = _choices(comparison, region)
    if region.verdict == Region.VERDICT_ALIKE:
        uneven = " Their totals differ because they meet other states here." if totals else ""
        return f"In like states they act alike.{uneven}"
    if region.verdict == Region.VERDICT_PARTLY_DIFFERENT:
        return f"They differ in some of these states. {totals}".strip()
    return totals or "They differ from state to state, though their totals are alike."


def _of_same_states(comparison: Comparison, region: Region) -> str:
    differing, states = region.differing_count, region.first.step_count
    if not differing:
        return f"They act alike in all {states:,} of these states."
    count = f"They differ in {differing:,} of these {states:,} states."
    if region.gaps:
        return f"{count} {_amounts(comparison, region, 'In those')}"
    return f"{count} {_choices(comparison, region, 'In those, ')}".strip()


def _amounts(comparison: Comparison, region: Region, where: str) -> str:
    def told(gap: PartGap) -> str:
        part = comparison.parts[gap.part]
        a, b = region.first.amounts[gap.part], region.second.amounts[gap.part]
        apart = amount_in_words(gap.gap, part)
        if abs(b - a) < 0.8 * gap.gap:
            return f"{part.name} is {apart} apart on average, in both directions"
        means = f"{amount_in_words(b, part)} against A's {amount_in_words(a, part)}"
        return f"B's {part.name} is {apart} {'higher' if b > a else 'lower'}: {means}"

    more = len(region.gaps) - PARTS_TOLD
    others = f" {more} more part{'s differ' if more > 1 else ' differs'}." if more > 0 else ""
    return f"{where}, {'; '.join(map(told, region.gaps[:PARTS_TOLD]))}.{others}"


def _choices(comparison: Comparison, region: Region, start: str = "") -> str:
    """The action that each agent takes most beyond the other, if their shares are far apart."""
    names = {action.number: action.name for action in comparison.actions}
    first, second = shares_by_action(region.first), shares_by_action(region.second)
    leads = {action: first.get(action, 0) - second.get(action, 0) for action in first | second}
    if not first or not second or max(map(abs, leads.values())) < CLEAR_GAP:
        return ""
    a, b = max(leads, key=leads.__getitem__), min(leads, key=leads.__getitem__)
    return f"{start}A takes {names[a]} ({first[a]:.0%}) where B takes {names[b]} ({second[b]:.0%})."


def shares_by_action(visits: RegionVisits) -> dict[int, float]:
    return {share.action: share.share for share in visits.action_shares}
