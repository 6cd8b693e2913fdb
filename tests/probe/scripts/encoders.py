"""A tiny BERT with random weights, as sentence-transformers and a pipeline load it."""

import os

from sentence_transformers import SentenceTransformer
from transformers import BertConfig, BertForSequenceClassification, BertTokenizerFast, pipeline

# Of 1 to 44 words, in no order.
TEXTS = [" ".join(["a"] * (at * 7 % 44 + 1)) for at in range(44)]
# The shape of each batch of tokens that the model got.
shapes = []


def saved():
    folder = os.path.join(os.environ["ORCHESTRATE_SCRATCH"], "bert")
    vocabulary = {word: at for at, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a"])}
    BertTokenizerFast(vocab=vocabulary).save_pretrained(folder)
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
    BertForSequenceClassification(BertConfig(vocab_size=6, **sizes)).save_pretrained(folder)
    return folder


def watch(model):
    words = next(module for name, module in model.named_modules() if name.endswith("word_embeddings"))
    words.register_forward_hook(lambda _, inputs, __: shapes.append(list(inputs[0].shape)))


def encoder():
    model = SentenceTransformer(saved(), device="cpu")
    watch(model)
    return model


def classifier():
    classify = pipeline("text-classification", model=saved(), device="cpu")
    watch(classify.model)
    return classify
