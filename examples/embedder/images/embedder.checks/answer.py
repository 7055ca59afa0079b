import json

DRIVER = """
import requests
from embedder.app import app
from ray import serve

serve.run(app)
try:
    answers = [
        requests.get("http://127.0.0.1:8000/similarity", {"one": "a small dog", "other": other}).json()
        for other in ("a puppy", "the tax office")
    ]
finally:
    serve.shutdown()
print([answer["similarity"] for answer in answers])
"""


def test_the_model_answers_with_no_network(node, note):
    near, far = json.loads(node.python(DRIVER).splitlines()[-1])
    assert near > far + 0.3
    note(f"a small dog is {near} like a puppy, and {far} like the tax office")
