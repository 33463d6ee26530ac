"""MovieLens-100K, read from the user's own copy.

The data is GroupLens's (Harper and Konstan, 2015), for research use.
"""

import re
import zipfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from mirach.demo.scenario import Json
from mirach_protocol.errors import InvalidInput

Row = TypeVar("Row")
_YEAR = re.compile(r"\d{4}$")


class Ratings(NamedTuple):
    users: dict[int, Json]
    films: dict[int, Json]
    ratings: list[tuple[int, int, float, int]]  # user, film, stars and Unix seconds

    def events(self) -> dict[str, Any]:
        """Each rating as a click. A user's ratings in one second follow the file's order, 1 ms apart."""
        earlier: Counter[tuple[int, int]] = Counter()
        times = []
        for user, _, _, second in self.ratings:
            times.append(second + earlier[user, second] / 1000)
            earlier[user, second] += 1
        return {
            "user": [row[0] for row in self.ratings],
            "time": times,
            "ad": [row[1] for row in self.ratings],
        }

    def profiles(self) -> dict[str, Any]:
        names = ("age", "gender", "occupation", "postcode")
        return {"user": list(self.users)} | {
            name: [each[name] for each in self.users.values()] for name in names
        }


def _grouplens_film(film: str, title: str, released: str, _video: str, _address: str, *genres: str) -> tuple:
    return _film(film, title, released, [f"genre {at}" for at, flag in enumerate(genres) if int(flag)])


def _recbole_film(film: str, title: str, year: str, genres: str) -> tuple:
    return _film(film, title, year, genres.split())


class _Layout(NamedTuple):
    ratings: str
    users: str
    films: str
    film: Callable[..., tuple]
    separator: str  # in `users` and `films`
    encoding: str
    header_lines: int


_LAYOUTS = (
    _Layout("u.data", "u.user", "u.item", _grouplens_film, "|", "latin-1", 0),
    _Layout("ml-100k.inter", "ml-100k.user", "ml-100k.item", _recbole_film, "\t", "utf-8", 1),
)


def read_ratings(path: Path) -> Ratings:
    """`path` is GroupLens's zip file or folder, or RecBole's wheel or folder."""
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
    films = dict(table(layout.films, layout.separator, layout.film))
    ratings = table(layout.ratings, "\t", _rating)
    for user, film, _, _ in ratings:
        if user not in users or film not in films:
            raise InvalidInput(
                f"{folder / layout.ratings}: user {user} or film {film} is not in the other files"
            )
    if not ratings:
        raise InvalidInput(f"{folder / layout.ratings}: no ratings")
    return Ratings(users, films, ratings)


def _locate(path: Path) -> tuple[Path | zipfile.Path, _Layout]:
    root: Path | zipfile.Path = (
        zipfile.Path(path) if zipfile.is_zipfile(path) else path.parent if path.is_file() else path
    )
    for folder in (root, root / "ml-100k", root / "recbole/dataset_example/ml-100k"):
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


def _film(film: str, title: str, released: str, genres: list[str]) -> tuple[int, Json]:
    year = _YEAR.search(released.strip())
    return int(film), {"title": title, "year": year and int(year[0]), "genres": genres}


def _rating(user: str, film: str, stars: str, second: str) -> tuple[int, int, float, int]:
    return int(user), int(film), float(stars), int(second)
