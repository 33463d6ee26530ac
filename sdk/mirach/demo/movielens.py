"""MovieLens-100K as an ad system: films are the ads, and each targets the audience that has rated it.

The data is GroupLens's (Harper and Konstan, 2015), for research use. It is read from the user's own copy.
"""

import zipfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from mirach.demo.scenario import Json, Scenario
from mirach_protocol.errors import InvalidInput
from mirach_protocol.targeting.quoting import quoted

DIM = 32
Row = TypeVar("Row")


class _Layout(NamedTuple):
    ratings: str
    users: str
    films: str
    separator: str  # in `users` and `films`
    encoding: str
    header_lines: int


_LAYOUTS = (
    _Layout("u.data", "u.user", "u.item", "|", "latin-1", 0),  # GroupLens's download
    _Layout("ml-100k.inter", "ml-100k.user", "ml-100k.item", "\t", "utf-8", 1),  # RecBole's copy
)


def movielens(path: Path) -> Scenario:
    folder, layout = _locate(path)

    def table(name: str, separator: str, parse: Callable[..., Row]) -> list[Row]:
        rows, lines = [], (folder / name).read_text(encoding=layout.encoding).split("\n")
        for number, line in enumerate(lines, 1):
            if number > layout.header_lines and line.strip():
                try:
                    rows.append(parse(*line.split(separator)))
                except (TypeError, ValueError):
                    raise InvalidInput(f"{folder / name}:{number}: not a row of MovieLens-100K") from None
        return rows

    users = dict(table(layout.users, layout.separator, _user))
    titles = dict(table(layout.films, layout.separator, lambda film, title, *_: (int(film), title)))
    ratings = table(layout.ratings, "\t", lambda user, film, stars, _: (int(user), int(film), float(stars)))
    user_at, film_at = ({key: at for at, key in enumerate(keys)} for keys in (users, titles))
    stars = np.zeros((len(users), len(titles)), np.float32)
    for user, film, rating in ratings:
        if user not in users or film not in titles:
            raise InvalidInput(
                f"{folder / layout.ratings}: user {user} or film {film} is not in the other files"
            )
        stars[user_at[user], film_at[film]] = rating
    if not ratings:
        raise InvalidInput(f"{folder / layout.ratings}: no ratings")
    left, strengths, right = np.linalg.svd(stars, full_matrices=False)
    tastes, vectors = (left * strengths)[:, :DIM], right[:DIM].T
    people, films = list(users.values()), np.array(list(titles))

    def record(film: int) -> Json:
        audience = [people[at] for at in np.flatnonzero(stars[:, film_at[film]])]
        return {
            "id": film,
            "targeting": _targeting(audience),
            "embedding": vectors[film_at[film]],
            "bias": -6.0,
        }

    requests = [
        {
            "k": 100,
            "attributes": person,
            "experts": {"values": tastes[at : at + 1]},
            "exclude": {"ads": films[stars[at] > 0]},
        }
        for at, person in enumerate(people)
    ]
    return Scenario(
        summary=f"MovieLens-100K, by GroupLens: {len(titles):,} films as ads, for {len(users):,} real users",
        dim=vectors.shape[1],
        attributes={"age": "integer", "gender": "string", "occupation": "string", "postcode": "string"},
        labels={},
        ad_ids=titles,
        record=record,
        title=titles.__getitem__,
        shown=requests[:3],
        timed=requests,
    )


def _locate(path: Path) -> tuple[Path | zipfile.Path, _Layout]:
    root: Path | zipfile.Path = (
        zipfile.Path(path) if zipfile.is_zipfile(path) else path.parent if path.is_file() else path
    )
    for folder in (root, root / "ml-100k"):
        for layout in _LAYOUTS:
            if all((folder / name).is_file() for name in (layout.ratings, layout.users, layout.films)):
                return folder, layout
    raise InvalidInput(
        f"{path}: expected GroupLens's ml-100k.zip, or a folder with u.data, u.user and u.item"
    )


def _user(user: str, age: str, gender: str, occupation: str, postcode: str) -> tuple[int, Json]:
    return int(user), {
        "age": int(age),
        "gender": gender,
        "occupation": occupation,
        "postcode": postcode.strip(),
    }


def _targeting(audience: list[Json]) -> str:
    if not audience:
        return "true"
    youngest, oldest = np.percentile([person["age"] for person in audience], [3, 97]).astype(int)
    clauses = [f"age in [{youngest}..{oldest}]"]
    [(gender, count)] = Counter(person["gender"] for person in audience).most_common(1)
    if count > 0.85 * len(audience):
        clauses.append(f"gender in [{quoted(gender)}]")
    jobs, places = (
        ", ".join(
            quoted(value) for value, _ in Counter(person[name] for person in audience).most_common(limit)
        )
        for name, limit in (("occupation", 10), ("postcode", 50))
    )
    return " and ".join([*clauses, f"(occupation in [{jobs}] or postcode in [{places}])"])
