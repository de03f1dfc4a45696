"""Tiny language models with seeded weights, in the folders that the exporters write."""

import json

import numpy as np
import onnx

from helpers import Draw, oracle, parse

VOCABULARY, CONTEXT, HEADS, SHARED, WIDTH, LAYERS = 259, 320, 4, 2, 16, 2
HIDDEN = HEADS * WIDTH
STOP = 258
PASTS = [f"{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]


def weights(seed=0):
    draw = Draw(seed)
    tables = {
        "embedding": draw(VOCABULARY, HIDDEN),
        "head": draw(HIDDEN, VOCABULARY),
        "places": draw(CONTEXT, HIDDEN),
    }
    for layer in range(LAYERS):
        for name, columns in [("q", HIDDEN), ("k", SHARED * WIDTH), ("v", SHARED * WIDTH), ("o", HIDDEN)]:
            tables[f"w{name}{layer}"] = draw(HIDDEN, columns) / 4
        tables[f"gain{layer}"] = draw(HIDDEN)
    angles = np.arange(CONTEXT)[:, None] * draw(WIDTH // 2)
    lists = {"zero": [0], "one": [1], "two": [2], "split": [0, 0, -1, WIDTH], "joined": [0, 0, HIDDEN]}
    lists |= {
        "repeats": [1, 1, HEADS // SHARED, 1, 1],
        "repeated": [0, HEADS, -1, WIDTH],
        "first": 0,
        "second": 1,
    }
    return (
        tables
        | {name: np.array(value, np.int64) for name, value in lists.items()}
        | {"cos": np.float32(np.cos(angles)), "sin": np.float32(np.sin(angles))}
        | {"root": np.float32(WIDTH**0.5), "hidden": np.float32(-np.inf)}
    )


def ports(prefix, length, part=""):
    names = [name.replace(".", f".{part}") for name in PASTS]
    return ", ".join(f'float[batch, {SHARED}, {length}, {WIDTH}] "{prefix}.{name}"' for name in names)


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        if isinstance(content, onnx.ModelProto):
            onnx.save(content, folder / name)
        else:
            (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def genai_folder(folder, attributes="", tables=None, **search):
    """GroupQueryAttention, as onnxruntime-genai's builder writes it."""
    body = """seen = ReduceSum <keepdims=0> (attention_mask, one)  last = Sub(seen, one)  lengths = Cast <to=6> (last)
        sizes = Shape(attention_mask)  size = Gather(sizes, second)  total = Cast <to=6> (size)
        x0 = Gather(embedding, input_ids)"""
    for n in range(LAYERS):
        operands = f"q{n}, k{n}, v{n}" if n % 2 else f'packed{n}, "", ""'
        body += f"""
        n{n} = SimplifiedLayerNormalization <axis=-1, epsilon=1e-5> (x{n}, gain{n})
        q{n} = MatMul(n{n}, wq{n})  k{n} = MatMul(n{n}, wk{n})  v{n} = MatMul(n{n}, wv{n})
        packed{n} = Concat <axis=2> (q{n}, k{n}, v{n})
        a{n}, "present.{n}.key", "present.{n}.value" = com.microsoft.GroupQueryAttention
            <num_heads={HEADS}, kv_num_heads={SHARED}, do_rotary=1{attributes}>
            ({operands}, "past_key_values.{n}.key", "past_key_values.{n}.value", lengths, total, cos, sin)
        o{n} = MatMul(a{n}, wo{n})  x{n + 1} = Add(x{n}, o{n})"""
    model = parse(
        f"""g (int64[batch, tokens] input_ids, int64[batch, total] attention_mask, {ports("past_key_values", "past")})
        => (float[batch, tokens, {VOCABULARY}] logits, {ports("present", "total")})
        {{ {body}  logits = MatMul(x{LAYERS}, head) }}""",
        imports=', "com.microsoft": 1',
        **(tables or weights()),
    )
    settings = {"type": "llama", "vocab_size": VOCABULARY, "context_length": CONTEXT, "eos_token_id": STOP}
    settings["decoder"] = {"filename": "model.onnx", "head_size": WIDTH}
    return write(folder, {"model.onnx": model, "genai_config.json": {"model": settings, "search": search}})


def plain_layers(has_past, part="", tag="", window=CONTEXT):
    """Attention in plain operators, as Optimum writes it. With a `part`, the encoder's result is added in."""
    start = f'Shape <start=2, end=3> ("past_key_values.0.{part}key")' if has_past else "Identity(zero)"
    body = f"""start = {start}  count = Shape <start=1> (input_ids)  end = Add(start, count)
        from = Squeeze(start)  to = Squeeze(end)  own = Range(from, to, second)  all = Range(first, to, second)
        column = Unsqueeze(own, one)  distance = Sub(column, all)  earlier = GreaterOrEqual(distance, first)
        window = Constant <value_int={window}> ()  near = Less(distance, window)  visible = And(earlier, near)
        words = Gather(embedding, input_ids)  where = Gather(places, {"own" if part else "position_ids"})
        x0 = Add(words, where)"""
    for n in range(LAYERS):
        for name in "qkv":
            body += f"""
            {name}a{n} = MatMul(x{n}, w{name}{n})  {name}b{n} = Reshape({name}a{n}, split)
            {name}{n} = Transpose <perm=[0, 2, 1, 3]> ({name}b{n})"""
        for name, kind in [("k", "key"), ("v", "value")]:
            present, past = f'"{tag}present.{n}.{part}{kind}"', f'"past_key_values.{n}.{part}{kind}"'
            body += f"""
            {present} = {f"Concat <axis=-2> ({past}, {name}{n})" if has_past else f"Identity({name}{n})"}
            {name}c{n} = Unsqueeze({present}, two)  {name}d{n} = Expand({name}c{n}, repeats)
            {name}e{n} = Reshape({name}d{n}, repeated)"""
        body += f"""
        kt{n} = Transpose <perm=[0, 1, 3, 2]> (ke{n})  s{n} = MatMul(q{n}, kt{n})  t{n} = Div(s{n}, root)
        m{n} = Where(visible, t{n}, hidden)  p{n} = Softmax(m{n})  c{n} = MatMul(p{n}, ve{n})
        d{n} = Transpose <perm=[0, 2, 1, 3]> (c{n})  e{n} = Reshape(d{n}, joined)  o{n} = MatMul(e{n}, wo{n})
        u{n} = Tanh(o{n})  x{n + 1} = Add(x{n}, u{n})"""
    if not part:
        return f"{body}  {tag}logits = MatMul(x{LAYERS}, head)"
    memory = f'"{tag}present.0.encoder.key"'
    if has_past:
        body += f'  {memory} = Slice("past_key_values.0.encoder.key", zero, zero, two)'
        memory = '"past_key_values.0.encoder.key"'
    else:
        body += f"  {memory} = Unsqueeze(encoder_hidden_states, one)"
    return f"{body}  mean = ReduceMean <keepdims=0> ({memory}, two)  mixed = Add(x{LAYERS}, mean)  {tag}logits = MatMul(mixed, head)"


def optimum_folder(folder, architecture="llama", window=CONTEXT):
    model = parse(
        f"""g (int64[batch, tokens] input_ids, int64[batch, total] attention_mask, int64[batch, tokens] position_ids,
        {ports("past_key_values", "past")}) => (float[batch, tokens, {VOCABULARY}] logits, {ports("present", "total")})
        {{ {plain_layers(True, window=window)} }}""",
        **weights(),
    )
    settings = {"model_type": architecture, "vocab_size": VOCABULARY, "max_position_embeddings": CONTEXT}
    return write(
        folder,
        {"model.onnx": model, "config.json": settings | {"eos_token_id": STOP, "sliding_window": window}},
    )


def encoder_decoder_folder(folder, reads_ids, is_merged, **generation):
    """The decoder is one If, or else two files. Either way, decoder_model.onnx is there for the oracle."""
    source = "int64[batch, frames] input_ids, int64[batch, frames] attention_mask"
    encode = "Gather(embedding, input_ids)" if reads_ids else "Tanh(input_features)"
    memory = f"float[batch, frames, {HIDDEN}] encoder_hidden_states"
    encoder = f"g ({source if reads_ids else f'float[batch, frames, {HIDDEN}] input_features'}) => ({memory}) {{ encoder_hidden_states = {encode} }}"
    ids = "int64[batch, tokens] input_ids"
    pasts = f'{ports("past_key_values", "past", "decoder.")}, float[batch, 1, frames, {HIDDEN}] "past_key_values.0.encoder.key"'

    def results(tag=""):
        return f"""float[batch, tokens, {VOCABULARY}] {tag}logits, {ports(tag + "present", "total", "decoder.")},
            float[batch, 1, some, {HIDDEN}] "{tag}present.0.encoder.key" """

    graphs = {"encoder_model.onnx": encoder}
    graphs["decoder_model.onnx"] = (
        f"g ({ids}, {memory}) => ({results()}) {{ {plain_layers(False, 'decoder.')} }}"
    )
    if is_merged:
        names = ", ".join(f'"present.{name.replace(".", ".decoder.")}"' for name in PASTS)
        graphs[
            "decoder_model_merged.onnx"
        ] = f"""g ({ids}, {memory}, {pasts}, bool[1] use_cache_branch) => ({results()}) {{
            logits, {names}, "present.0.encoder.key" = If (use_cache_branch) <
                then_branch = later () => ({results("a")}) {{ {plain_layers(True, "decoder.", "a")} }},
                else_branch = prompt () => ({results("b")}) {{ {plain_layers(False, "decoder.", "b")} }}> }}"""
    else:
        graphs["decoder_with_past_model.onnx"] = (
            f"g ({ids}, {pasts}) => ({results()}) {{ {plain_layers(True, 'decoder.')} }}"
        )
    settings = {"model_type": "whisper", "vocab_size": VOCABULARY, "max_target_positions": CONTEXT}
    return write(
        folder,
        {name: parse(graph, **weights()) for name, graph in graphs.items()}
        | {"config.json": settings, "generation_config.json": {"decoder_start_token_id": 1} | generation},
    )


def exact_logits(file, ids, **inputs):
    """For each token of a whole sequence at once, with no cache, from ONNX Runtime."""
    session = oracle(file)
    inputs |= {"input_ids": np.array([ids]), "attention_mask": np.ones((1, len(ids)), np.int64)}
    inputs["position_ids"] = np.arange(len(ids))[None]
    empty = np.zeros((1, SHARED, 0, WIDTH), np.float32)
    return session.run(
        ["logits"], {port.name: inputs.get(port.name, empty) for port in session.get_inputs()}
    )[0][0]


def assert_greedy(file, prompt, new, count, **inputs):
    """Each of the `count` new tokens has the best logit, but for rounding."""
    assert len(new) == count
    rows = exact_logits(file, [*prompt, *new[:-1]], **inputs)[len(prompt) - 1 :]
    assert (rows.max(1) - rows[np.arange(count), new]).max() < 1e-4 * np.abs(rows).max()


def prompt_of(length, seed=0):
    return np.random.default_rng(seed).integers(0, 256, length).tolist()
