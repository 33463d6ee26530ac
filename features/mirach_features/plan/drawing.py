"""A plan's graph, and what its features share, as text or for Graphviz."""

import json
from collections import Counter, defaultdict

from mirach_features.definition.operations import Term
from mirach_features.plan.plan import Plan

_UNITS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}


def as_text(plan: Plan) -> str:
    """A tree for each feature. A node's inputs are drawn only where it first appears."""
    users, drawn, lines = _users(plan), set(), []
    for name in plan.names:
        lines.append(f"{name}: {plan.root(name).type}")
        pending = [(plan.root(name), "", True)]
        while pending:
            term, indent, is_last = pending.pop()
            notes = [f"shared by {users[term.id]}"] * (users[term.id] > 1)
            notes += ["see above"] * (term.id in drawn and bool(term.inputs))
            suffix = f"  ({', '.join(notes)})" if notes else ""
            lines.append(f"{indent}{'└─' if is_last else '├─'} {_label(term)}  #{term.id[:6]}{suffix}")
            if term.id not in drawn:
                drawn.add(term.id)
                deeper = indent + ("   " if is_last else "│  ")
                pending += [(each, deeper, at == 0) for at, each in enumerate(reversed(term.inputs))]
        lines.append("")
    shared = sum(count > 1 for count in users.values())
    totals = f"{len(users):,} nodes, {shared:,} of them shared; apart, they would run {users.total():,}"
    return "\n".join([*lines, f"{len(plan.names):,} features run as {totals}"])


def as_dot(plan: Plan) -> str:
    users, lines = _users(plan), ["digraph plan {", "  rankdir=LR; node [shape=box, fontname=Helvetica];"]
    names = defaultdict(list)
    for name in plan.names:
        names[plan.root(name).id].append(name)
    for term in plan.steps:
        if term.id in users:
            is_shared = users[term.id] > 1
            label = "\n".join([*names[term.id], _label(term), *[f"shared by {users[term.id]}"] * is_shared])
            style = ", style=filled, fillcolor=gold" * is_shared + ", penwidth=3" * bool(names[term.id])
            lines.append(f'  "{term.id}" [label={json.dumps(label, ensure_ascii=False)}{style}];')
            lines += [f'  "{each.id}" -> "{term.id}";' for each in term.inputs]
    return "\n".join([*lines, "}"])


def _users(plan: Plan) -> Counter[str]:
    """How many features need each node."""
    users: Counter[str] = Counter()
    for name in plan.names:
        needed, pending = set(), [plan.root(name)]
        while pending:
            if (term := pending.pop()).id not in needed:
                needed.add(term.id)
                pending += term.inputs
        users.update(needed)
    return users


def _label(term: Term) -> str:
    node = term.node
    parts = [node.op, node.field, node.size and str(node.size), node.value is not None and f"{node.value:g}"]
    if node.seconds is not None:
        unit = next((unit for unit, seconds in _UNITS.items() if node.seconds % seconds == 0), "s")
        parts.append(f"{node.seconds / _UNITS[unit]:g}{unit}")
    if listed := [repr(value) for value in node.values or ()] or [f"{edge:g}" for edge in node.edges or ()]:
        parts.append(f"[{', '.join(listed[:6] + ['...'] * (len(listed) > 6))}]")
    return " ".join(part for part in parts if part)
