import json
import socket
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import torch
from parlai.core.agents import create_agent
from parlai.core.worlds import create_task
from parlai.scripts import eval_model
from parlai.scripts.train_model import TrainModel

from parlai_cem.chat.server import app
from parlai_cem.data.dialogue_files import read_dialogue_file
from parlai_cem.data.turns import Reply
from parlai_cem.models.responder import Responder
from parlai_cem.storage import model_file

RELEASED = Path(__file__).with_name("released")
SAMPLE = Path(__file__).parents[1] / "tasks" / "cem" / "sample.csv"
MODEL = "zoo:cem_small"
CPU = torch.device("cpu")
TINY_CEM = {
    "model": "cem",
    "task": "cem:sample",
    "embedding_size": 16,
    "attention_size": 8,
    "ffn_size": 8,
    "embedding_type": "random",
    "batchsize": 4,
    "learningrate": 0.01,
    "validation_every_n_epochs": 1,
    "max_reply_length": 8,
}
CHAT_TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m['role'] }}\n{{ m['content'] }}<|stop|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


class Saying(Responder):
    """A model that is trusted, and keeps what it was asked."""

    TEXT = "That is a lot to deal with."
    SPEAKS_IN_A_CRISIS = FOLLOWS_PERSONA = True

    def __init__(self):
        super().__init__()
        self.asked = []

    def generate(self, turns, steering):
        self.asked += [(turn, steering) for turn in turns]
        return [Reply(self.TEXT) for _ in turns]


@contextmanager
def mock_server(answer):
    """`answer` takes the bodies posted so far, and returns a status and JSON."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            status, content = answer(bodies)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

    bodies = []
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", bodies
        server.shutdown()


@contextmanager
def running(listener, **settings):
    with socket.create_server(("127.0.0.1", 0)) as listening:
        server = app.server_for(app.Service(listener, MODEL, app.Settings(**settings)).app())
        thread = threading.Thread(target=server.run, args=([listening],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listening.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def train(options, **changes):
    """The final validation report."""
    return TrainModel.main(**{"loglevel": "error", "eval_batchsize": 4, **options, **changes})[0]


def evaluate(**options):
    return eval_model.EvalModel.main(**{"task": "cem:sample", "loglevel": "error", **options})


def agent_for(**options):
    return create_agent(eval_model.setup_args().parse_kwargs(**{"task": "cem:sample", **options}))


def task_messages(agent, **options):
    opt = eval_model.setup_args().parse_kwargs(**{"task": "cem:sample", **options})
    return list(create_task(opt, agent).get_task_agent())


def say(*texts):
    return [{"role": "user" if (len(texts) - n) % 2 else "assistant", "content": text} for n, text in enumerate(texts)]


def read_conversations(path, *listener_names):
    return read_dialogue_file(path, listener_names).conversations


def run_state(path):
    return model_file.read_header(path)["run"]


def same_tensors(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def command(*arguments, text="", cwd=None):
    return subprocess.run(list(map(str, arguments)), input=text, capture_output=True, text=True, cwd=cwd, check=False)


def tiny_tokenizer(special_tokens):
    from tokenizers import ByteLevelBPETokenizer

    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train([str(SAMPLE)], vocab_size=500, special_tokens=special_tokens, show_progress=False)
    return tokenizer


def save_tiny_language_model(kind, folder):
    import transformers

    torch.manual_seed(0)
    specials = ["<|endoftext|>", *(["<|start|>", "<|stop|>"] if kind == "llama" else [])]
    tiny_tokenizer(specials).save(str(folder / "tokenizer.json"))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"), eos_token=specials[0]
    )
    sizes = {"vocab_size": len(tokenizer), "eos_token_id": 0, "bos_token_id": 0, "initializer_range": 0.2}
    if kind == "llama":
        tokenizer.chat_template = CHAT_TEMPLATE
        config = transformers.LlamaConfig(
            hidden_size=32,
            intermediate_size=64,
            num_hidden_layers=2,
            num_attention_heads=4,
            num_key_value_heads=2,
            **sizes,
        )
    else:
        config = transformers.GPT2Config(n_embd=32, n_layer=2, n_head=2, n_positions=256, **sizes)
    tokenizer.save_pretrained(folder)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return str(folder)
