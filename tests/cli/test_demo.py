import random
import re
import zipfile
from pathlib import Path


def assert_tour(result):
    assert result.exit_code == 0, result.stderr
    before, ad, after = re.split(r"changes the targeting of ad (\d+)", result.stdout)
    assert re.search(rf"^ +{ad} ", before, re.MULTILINE) and not re.search(rf"^ +{ad} ", after, re.MULTILINE)
    assert re.search(r"the user has age = \d+\.\n.*[\d,]+ eligible ads/s scored", after, re.DOTALL)


def assert_model_tour(result):
    assert result.exit_code == 0, result.stderr
    name = re.search(r"Serving (demo-\w+) over gRPC, at 127.0.0.1:", result.stdout)[1]
    assert re.search(rf"^{name} +0\.\d+", result.stdout, re.MULTILINE)
    before, after = result.stdout.split("nobody has seen before:")[1].split("Without retraining:")
    served = [re.findall(r"(\d+)  p = (0\.\d+)", part) for part in (before, after)]
    assert len(served[0]) == len(served[1]) == 4 and served[0] != served[1]


def test_the_marketplace(mirach):
    assert_tour(mirach("demo --ads 3000 --engine-only"))
    assert_model_tour(mirach("demo --ads 300"))


def test_data_laid_out_like_movielens(mirach):
    choices = random.Random(1)
    files = {
        "u.user": [
            f"{user}|{20 + user % 9}|{'MF'[user % 2]}|job {user % 3}|0{user}" for user in range(1, 41)
        ],
        "u.item": [f"{film}|Filmé {film} (1995)|01-Jan-1995||url|0|1" for film in range(1, 61)],
        "u.data": [
            f"{choices.randint(1, 40)}\t{choices.randint(1, 60)}\t{choices.randint(1, 5)}\t{second}"
            for second in range(900)
        ],
    }
    with zipfile.ZipFile("ml-100k.zip", "w") as archive:
        for name, lines in files.items():
            archive.writestr(f"ml-100k/{name}", "\r\n".join(lines).encode("latin-1"))
    with zipfile.ZipFile("ml-100k.zip") as archive:
        archive.extractall()
    for path in ("ml-100k.zip --engine-only", "ml-100k"):
        assert_tour(result := mirach(f"demo --movielens {path}"))
        assert "60 films as ads, for 40 real users" in result.stdout and "Filmé" in result.stdout
    assert_model_tour(result)
    Path("ml-100k/u.data").write_text("1\t2\t3\t4\n1,2,3,4\n")
    assert "u.data:2: not a row of MovieLens-100K" in mirach("demo --movielens ml-100k").stderr
    assert "expected GroupLens's ml-100k.zip" in mirach("demo --movielens ..").stderr
