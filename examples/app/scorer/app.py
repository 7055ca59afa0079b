import os

import humanize  # Only the baked env has it.
from fastapi import FastAPI
from ray import serve

api = FastAPI()


@serve.deployment
@serve.ingress(api)
class Scorer:
    def __init__(self) -> None:
        self.points_per_word = int(os.environ["POINTS_PER_WORD"])

    @api.get("/score")
    def score(self, text: str) -> dict[str, str]:
        return {"score": humanize.intcomma(self.points_per_word * len(text.split()))}


app = Scorer.bind()
