"""Attention masks, and the ways in which people apply them."""

import math

import torch
from torch import nn


def _pattern(spec):
    """True where a query may read a key."""
    rows, columns = torch.arange(spec.tokens)[:, None], torch.arange(spec.key_tokens)
    if spec.mask == "causal":
        return columns <= rows
    if spec.mask == "window":
        allowed = (columns - rows).abs() <= 1
    else:
        heads = (spec.heads,) if spec.mask == "per_head" else ()
        allowed = torch.rand(*heads, spec.tokens, spec.key_tokens) < 0.6
    # A query that may read nothing gives NaN. The first key is never padding.
    allowed[..., 0] |= True if spec.padding != "none" else ~allowed.any(-1)
    return allowed


class Masks(nn.Module):
    """A layer's constant mask and the run-time padding mask. Both broadcast to (B, heads, T, S)."""

    def __init__(self, spec):
        super().__init__()
        self.spec = spec
        allowed = None if spec.mask == "none" else _pattern(spec)
        self.register_buffer("allowed", allowed)
        self.register_buffer("ones", None if allowed is None else allowed.float())
        self.register_buffer("additive", None if allowed is None else self.as_bias(~allowed))

    def as_bias(self, banned):
        return torch.zeros_like(banned, dtype=torch.float32).masked_fill(banned, self.spec.mask_value)

    def is_padding(self, padding):
        return padding if self.spec.padding == "bool" else padding == 0

    def padding_bias(self, padding):
        if self.spec.padding == "bool" or math.isinf(self.spec.mask_value):
            return self.as_bias(self.is_padding(padding))
        return (1.0 - padding.float()) * self.spec.mask_value

    def merged(self, padding):
        """Both masks in one tensor, as scaled_dot_product_attention takes them."""
        additive = self.spec.mask_style == "add"
        constant = self.additive if additive else self.allowed
        if padding is None:
            return constant
        padding = padding[:, None, None, :]
        live = self.padding_bias(padding) if additive else ~self.is_padding(padding)
        if constant is None:
            return live
        return constant + live if additive else constant & live

    def forward(self, scores, padding, head=None):
        """Mask the scores of all heads, (B, heads, T, S), or of one, (B, T, S)."""
        style, value = self.spec.mask_style, self.spec.mask_value
        if self.allowed is not None:
            mask = {"add": self.additive, "where": self.allowed, "masked_fill": self.ones}[style]
            if head is not None and self.spec.mask == "per_head":
                mask = mask[head]
            if style == "add":
                scores = scores + mask
            elif style == "where":
                scores = torch.where(mask, scores, value)
            else:
                scores = scores.masked_fill(mask == 0, value)
        if padding is None:
            return scores
        padding = padding[:, None, None, :] if head is None else padding.unsqueeze(1)
        if style == "add":
            return scores + self.padding_bias(padding)
        if style == "where":
            return torch.where(~self.is_padding(padding), scores, value)
        return scores.masked_fill(self.is_padding(padding), value)
