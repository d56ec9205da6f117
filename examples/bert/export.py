"""BERT-Tiny from Hugging Face, quantized to 8 bits without training.

Writes model.onnx, input.npz (token ids and padding masks) and expected.npy beside this file.
"""

from pathlib import Path

import brevitas.nn as qnn
import numpy as np
import torch
from brevitas.export import export_qonnx
from brevitas.graph.calibrate import calibration_mode
from brevitas.quant import Int8ActPerTensorFloat, Int8WeightPerChannelFloat
from torch import nn
from transformers import AutoTokenizer, BertModel

HERE = Path(__file__).resolve().parent
CHECKPOINT = "google/bert_uncased_L-2_H-128_A-2"
TOKENS = 24
SAMPLES = 8  # the last lines of sentences.txt; the others calibrate


def quantized(layer: nn.Linear) -> qnn.QuantLinear:
    twin = qnn.QuantLinear(
        layer.in_features,
        layer.out_features,
        input_quant=Int8ActPerTensorFloat,
        weight_quant=Int8WeightPerChannelFloat,
    )
    twin.weight.copy_(layer.weight)
    twin.bias.copy_(layer.bias)
    return twin


class Layer(nn.Module):
    """One of Hugging Face's encoder layers, with every matrix product quantized."""

    def __init__(self, source: nn.Module, heads: int) -> None:
        super().__init__()
        self.heads = heads
        own = source.attention.self
        self.query, self.key, self.value = quantized(own.query), quantized(own.key), quantized(own.value)
        self.attention = qnn.QuantScaledDotProductAttention()
        self.merge = quantized(source.attention.output.dense)
        self.attention_norm = source.attention.output.LayerNorm
        self.up, self.down = quantized(source.intermediate.dense), quantized(source.output.dense)
        self.output_norm = source.output.LayerNorm

    def forward(self, x: torch.Tensor, readable: torch.Tensor) -> torch.Tensor:
        projections = (self.query(x), self.key(x), self.value(x))
        q, k, v = (t.view(len(t), TOKENS, self.heads, -1).transpose(1, 2) for t in projections)
        mixed = self.attention(q, k, v, attn_mask=readable).transpose(1, 2).flatten(2)
        x = self.attention_norm(x + self.merge(mixed))
        return self.output_norm(x + self.down(nn.functional.gelu(self.up(x))))


class QuantizedBert(nn.Module):
    def __init__(self, bert: BertModel) -> None:
        super().__init__()
        tables = bert.embeddings
        self.words = qnn.QuantEmbedding(*tables.word_embeddings.weight.shape)
        self.words.weight.copy_(tables.word_embeddings.weight)
        # One sentence at a time, so every token has type 0.
        offsets = tables.position_embeddings.weight[:TOKENS] + tables.token_type_embeddings.weight[0]
        self.register_buffer("offsets", offsets)
        self.norm = tables.LayerNorm
        heads = bert.config.num_attention_heads
        self.layers = nn.ModuleList(Layer(source, heads) for source in bert.encoder.layer)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        readable = attention_mask[:, None, None, :] != 0
        x = self.norm(self.words(input_ids) + self.offsets)
        for layer in self.layers:
            x = layer(x, readable)
        return x


@torch.no_grad()
def main() -> None:
    sentences = (HERE / "sentences.txt").read_text(encoding="utf-8").splitlines()
    tokenizer = AutoTokenizer.from_pretrained(CHECKPOINT)
    batch = tokenizer(
        sentences, max_length=TOKENS, padding="max_length", truncation=True, return_tensors="pt"
    )
    calibration = {name: batch[name][:-SAMPLES] for name in ("input_ids", "attention_mask")}
    samples = {name: batch[name][-SAMPLES:] for name in calibration}

    bert = BertModel.from_pretrained(CHECKPOINT).eval()
    model = QuantizedBert(bert).eval()
    with calibration_mode(model):
        model(**calibration)

    expected = model(**samples)
    cosines = torch.cosine_similarity(expected, bert(**samples).last_hidden_state, dim=-1)
    print(f"Mean cosine to the float model: {cosines[samples['attention_mask'] == 1].mean():.4f}")

    np.savez(HERE / "input.npz", **{name: t.numpy() for name, t in samples.items()})
    np.save(HERE / "expected.npy", expected.numpy())
    export_qonnx(
        model,
        tuple(t[:1] for t in samples.values()),
        str(HERE / "model.onnx"),
        input_names=list(samples),
        output_names=["last_hidden_state"],
        opset_version=17,
        dynamo=False,
    )
    print(f"Wrote model.onnx, input.npz and expected.npy to {HERE}")


if __name__ == "__main__":
    main()
