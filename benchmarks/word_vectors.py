"""Embed TREC's words for the accuracy benchmark: `python benchmarks/word_vectors.py words.npz`.

It needs `pip install numpy onnxruntime 'tokenizers<1'`, and downloads the ONNX export
of all-MiniLM-L6-v2. Each lemma is embedded alone, so its vector knows nothing of its question.
"""

import gzip
import os
import re
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from onnxruntime import InferenceSession
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"


def embed(words):
    """The model's sentence embedding of each word: the mean over its tokens, at unit length."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding()
    session, sums = InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx")), []
    for start in range(0, len(words), 64):
        batch = tokenizer.encode_batch(words[start : start + 64])
        ids = np.array([word.ids for word in batch])
        mask = np.array([word.attention_mask for word in batch])
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        sums.append((session.run(None, inputs)[0] * mask[..., None]).sum(axis=1, dtype=np.float32))
    vectors = np.concatenate(sums)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


if __name__ == "__main__":
    files = (Path(os.environ["JAXTREE_DATA"]) / "trec-qc").glob("*.klp.gz")
    text = "".join(gzip.decompress(file.read_bytes()).decode(errors="replace") for file in files)
    words = sorted(set(re.findall(r"LEX##([^()\s]*)::", text)), key=lambda word: (len(word), word))
    np.savez(sys.argv[1], words=words, vectors=embed(words))
