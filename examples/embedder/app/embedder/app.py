import numpy as np
from fastapi import FastAPI
from huggingface_hub import hf_hub_download
from onnxruntime import InferenceSession
from ray import serve
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"

api = FastAPI()


@serve.deployment
@serve.ingress(api)
class Embedder:
    def __init__(self) -> None:
        # The image has these files, so nothing is downloaded.
        self.tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
        self.model = InferenceSession(hf_hub_download(MODEL, "onnx/model_quantized.onnx"))

    @api.get("/similarity")
    def similarity(self, one: str, other: str) -> dict[str, float]:
        return {"similarity": round(float(self.embed(one) @ self.embed(other)), 2)}

    def embed(self, text: str) -> np.ndarray:
        ids = np.array([self.tokenizer.encode(text, padding=None).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vector = self.model.run(None, inputs)[0][0].mean(axis=0)
        return vector / np.linalg.norm(vector)


app = Embedder.bind()
