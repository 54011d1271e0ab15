"""The SpamAssassin public corpus, which `make mail` fetches, and its sentence embeddings."""

import email
from pathlib import Path

import numpy as np

ENCODER, TOKENS = "Xenova/all-MiniLM-L6-v2", 128


def read_corpus(folder: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each message's subject and text, whether it is spam, and whether a list sent it."""
    paths = sorted(folder.glob("*/*.txt"))
    if not paths:
        raise SystemExit(f"{folder} holds no messages such as spam-1/00001.txt. Run `make mail`.")
    texts, listed = [], []
    for path in paths:
        message = email.message_from_bytes(path.read_bytes())
        parts = [part for part in message.walk() if part.get_content_maintype() == "text"]
        body = b" ".join(part.get_payload(decode=True) for part in parts).decode("latin-1")
        texts.append(f"{message['Subject'] or ''} {body}")
        listed.append("List-Id" in message)
    spam = [path.parent.name.startswith("spam") for path in paths]
    return np.array(texts, object), np.array(spam), np.array(listed)


def embed(texts: np.ndarray, cache: Path) -> np.ndarray:
    """The mean of the encoder's states over the start of each text, scaled to length 1."""
    if cache.exists():
        return np.load(cache)
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(ENCODER, "tokenizer.json"))
    tokenizer.enable_truncation(TOKENS)
    tokenizer.no_padding()
    encoder, means = InferenceSession(hf_hub_download(ENCODER, "onnx/model.onnx")), []
    for text in texts:
        ids = np.array([tokenizer.encode(text[:5000]).ids])
        given = {"input_ids": ids, "attention_mask": 1 + 0 * ids, "token_type_ids": 0 * ids}
        means.append(encoder.run(None, given)[0][0].mean(0))
    np.save(cache, means / np.linalg.norm(means, axis=1, keepdims=True))
    return np.load(cache)
