"""Category taxonomies, in which to block or allow a category is to block or allow everything under it."""

import re
from collections.abc import Mapping

from mirach_protocol.adapters.clauses import TRUE, all_of, known_and_none_of, none_of, one_of
from mirach_protocol.adapters.fields import Fields
from mirach_protocol.errors import InvalidInput, shown

Tree = Mapping[str, str | None]  # each category's parent
CONTENT_1 = 1  # the `cattax` of IAB Tech Lab's Content Taxonomy 1.0, and the default

_CHILDREN = (7, 23, 12, 11, 15, 9, 45, 18, 31, 9, 5, 3, 12, 8, 10, 7, 44, 6, 36, 27, 3, 4, 10, 0, 7, 4)
_CONTENT_1_TREE: Tree = {
    f"IAB{top}-{child}" if child else f"IAB{top}": f"IAB{top}" if child else None
    for top, children in enumerate(_CHILDREN, 1)
    for child in range(children + 1)
}
_CONTENT_1_CODE = re.compile(r"(IAB\d+)(-\w+)?", re.ASCII)


def categories(fields: Fields, name: str) -> list[str]:
    """Content 1.0's codes with their parents, or another taxonomy's as `CATTAX:ID`."""
    taxonomy = taxonomy_of(fields)
    spelt: list[str] = []
    for code in _codes(fields, name):
        match = _CONTENT_1_CODE.fullmatch(code) if taxonomy == CONTENT_1 else None
        spelt += [code, match[1]] if match else [_spelt(taxonomy, code)]
    return spelt


def taxonomy_of(fields: Fields) -> int:
    return fields.integer("cattax") or CONTENT_1


def category_filter(bid: Fields, taxonomies: Mapping[int | str, Tree]) -> str:
    taxonomy, blocked, allowed = taxonomy_of(bid), _codes(bid, "bcat"), _codes(bid, "acat")
    if not blocked and not allowed:
        return TRUE
    if given := taxonomies.get(taxonomy) or taxonomies.get(str(taxonomy)):
        tree = _tree(given)
    elif taxonomy == CONTENT_1:
        tree = _CONTENT_1_TREE
    else:
        raise bid.error(
            "cattax", f"cannot find the children of taxonomy {taxonomy}; give its tree in taxonomies"
        )
    for name, codes in (("bcat", blocked), ("acat", allowed)):
        for code in codes:
            if code not in tree and not (taxonomy == CONTENT_1 and _CONTENT_1_CODE.fullmatch(code)):
                raise bid.error(name, f"{shown(code)} is not a category of taxonomy {taxonomy}")

    def spelt(codes: list[str]) -> list[str]:
        return [_spelt(taxonomy, code) for code in codes]

    clauses = [known_and_none_of("category", spelt(_with_descendants(blocked, tree)))]
    if allowed:
        allowed = _with_descendants(allowed, tree)
        tolerated = {*allowed, *(up for code in allowed for up in _ancestors(code, tree))}
        others = [code for code in tree if code not in tolerated]
        clauses += [one_of("category", spelt(allowed)), none_of("category", spelt(others))]
    # An ad whose categories are from another taxonomy would slip past every block.
    classified = one_of("taxonomy", [taxonomy])
    return all_of(
        *clauses, f"(not exists(taxonomy) or {classified})" if taxonomy == CONTENT_1 else classified
    )


def _tree(given: object) -> Tree:
    if not isinstance(given, Mapping):
        raise InvalidInput(f"taxonomies: expected each category's parent, got {shown(given)}")
    parents = {str(code).upper(): str(up).upper() if up else None for code, up in given.items()}
    return {up: None for up in parents.values() if up} | parents


def _codes(fields: Fields, name: str) -> list[str]:
    return [text.upper() for text in fields.texts(name)]


def _spelt(taxonomy: int, code: str) -> str:
    return code if taxonomy == CONTENT_1 else f"{taxonomy}:{code}"


def _with_descendants(codes: list[str], tree: Tree) -> list[str]:
    found, generation = dict.fromkeys(codes), set(codes)
    while children := [code for code, parent in tree.items() if parent in generation and code not in found]:
        found |= dict.fromkeys(children)
        generation = set(children)
    return list(found)


def _ancestors(code: str, tree: Tree) -> list[str]:
    ancestors: list[str] = []
    while (code := tree.get(code) or "") and code not in ancestors:
        ancestors.append(code)
    return ancestors
