"""Equations 1 to 21 for one example at a time, with no packing, splitting or cache."""

import math

import torch
import torch.nn.functional as F

from parlai_cem.models.cem.model import END, NULL, START


def attention(query, key, value, heads, causal=False):
    outputs = []
    for q, k, v in zip(query.chunk(heads, 1), key.chunk(heads, 1), value.chunk(heads, 1), strict=True):
        scores = q @ k.T / math.sqrt(q.size(1))
        if causal:
            scores = scores.masked_fill(torch.ones_like(scores).triu(1).bool(), -math.inf)
        outputs.append(scores.softmax(1) @ v)
    return torch.cat(outputs, 1)


def convolution(layer, x, causal):
    kernel = layer.weight.view(layer.out_features, 3, -1).transpose(1, 2)
    return F.conv1d(F.pad(x.T, (2, 0) if causal else (1, 1)), kernel, layer.bias).T.relu()


def stack(module, x, heads, memory=None):
    x, causal = x @ module.project.weight.T, memory is not None
    half = x.size(1) // 2
    angles = torch.arange(len(x))[:, None] / 10_000 ** (torch.arange(half) / (half - 1))
    x = x + torch.cat([angles.sin(), angles.cos()], 1)
    for layer in module.layers:
        x = x + layer.attention.out(attention(*layer.attention.qkv(layer.attention_norm(x)).chunk(3, 1), heads, causal))
        if causal:
            query = layer.cross.query(layer.cross_norm(x))
            x = x + layer.cross.out(attention(query, *layer.cross.key_value(memory).chunk(2, 1), heads))
        x = x + convolution(layer.ffn.second, convolution(layer.ffn.first, layer.ffn_norm(x), causal), causal)
    return module.norm(x)


def forward(model, example, reply):
    """Log-probabilities of each next word, and of each emotion."""
    config = model.config
    heads, scale = config.shape.heads, math.sqrt(config.shape.width)

    def embed(tokens):
        return model.embedding.weight[tokens] * scale

    def beside(context, relation):
        return torch.cat([context, relation.expand_as(context)], 1)

    context = stack(
        model.context_encoder, embed(example.context) + model.state_embedding.weight[example.states] * scale, heads
    )
    refined, summary = [], context[0]
    if config.affect:
        reaction = stack(model.affective_encoder, embed(example.affective or [NULL]), heads).mean(0)
        refined.append(stack(model.affect_refiner, beside(context, reaction), heads))
        summary = refined[0][0]
    if config.cognition:
        for sequence in example.cognitive:
            relation = stack(model.cognitive_encoder, embed([START, *sequence]), heads)[0]
            refined.append(stack(model.cognition_refiner, beside(context, relation), heads))
    if refined:
        joined = torch.cat(refined, 1)
        context = model.select(torch.sigmoid(joined) * joined)
    hidden = stack(model.decoder, embed([START, *reply]), heads, context)
    return (hidden @ model.output_weight.T + model.output_bias).log_softmax(1), model.emotion_head(summary).log_softmax(
        0
    )


def loss(model, examples, replies, emotions, counts):
    frequency = counts / counts.sum()
    weights = -frequency / frequency.max() + 1
    weights = weights / weights.mean()
    likelihood, diversity, emotion = [], [], []
    for example, reply, label in zip(examples, replies, emotions, strict=True):
        words, feelings = forward(model, example, reply)
        emotion.append(-feelings[label])
        for step, target in enumerate([*reply, END]):
            likelihood.append(-words[step, target])
            diversity.append(-weights[target] * words[step, target])
    return torch.stack(likelihood).mean() + torch.stack(emotion).mean() + 1.5 * torch.stack(diversity).mean()
