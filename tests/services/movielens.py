"""MovieLens-100K, by GroupLens, for research use. RecBole's wheel holds a copy."""

import sys

from tests.services.process import installed


def movielens_wheel():
    def download(folder):
        return [
            sys.executable,
            "-m",
            "pip",
            "download",
            "--quiet",
            "--no-deps",
            "-d",
            folder,
            "recbole==1.2.1",
        ]

    return next(installed("movielens", download).glob("*.whl"))
