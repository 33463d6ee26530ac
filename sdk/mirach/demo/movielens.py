"""MovieLens-100K as an ad system: films are the ads, and each targets the audience that has rated it."""

from collections import Counter

import numpy as np

from mirach.demo.ratings import Ratings
from mirach.demo.scenario import Json, Scenario, Story
from mirach_protocol.targeting.quoting import quoted

DIM = 32


def movielens(data: Ratings) -> Scenario:
    users, titles = data.users, {film: each["title"] for film, each in data.films.items()}
    user_at, film_at = ({key: at for at, key in enumerate(keys)} for keys in (users, titles))
    stars = np.zeros((len(users), len(titles)), np.float32)
    for user, film, rating, _ in data.ratings:
        stars[user_at[user], film_at[film]] = rating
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


def movielens_story(data: Ratings) -> Story:
    return Story(
        summary=f"{len(data.ratings):,} ratings, each taken as a click",
        events=data.events(),
        profiles=data.profiles(),
        ads=data.films,
        title=lambda film: data.films[film]["title"],
        users=dict(list(data.users.items())[:2]),
        first_click=min(data.films),
        recipe={"split": "last", "repeats": False, "history": 16},
        settings={"dim": 32, "hidden": 128, "interests": 1, "negatives": 128, "dropout": 0.05, "epochs": 2},
    )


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
