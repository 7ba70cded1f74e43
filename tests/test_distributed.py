"""ParlAI's launchers need GPUs, so this one runs its loop on two CPU processes with gloo."""

import os
import pickle

import pytest
import torch
import torch.distributed as dist
from helpers import same_tensors
from parlai.scripts.multiprocessing_train import setup_args
from parlai.utils.fsdp import JoinableTrainLoop

VARIANTS = ["cem", "no-affect", "no-cognition", "no-face", "multi-trs", "transformer"]


def worker(rank, runs, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{folder}/group", rank=rank, world_size=2)
    torch.Tensor.cuda = lambda tensor, *_: tensor
    torch.cuda.ByteTensor = torch.ByteTensor
    parallel = torch.nn.parallel.DistributedDataParallel
    original = parallel.__init__
    parallel.__init__ = lambda self, module, device_ids, **options: original(self, module, **options)
    for name, opt in pickle.loads(runs).items():
        loop = JoinableTrainLoop(opt)
        agent = loop.agent
        loop.train()
        state = {**agent.responder.weights(), "counts": agent.criterion.counts}
        torch.save(state, folder / f"{name}-{rank}.pt")
    dist.barrier()
    os._exit(0)  # Tearing gloo down while old DDP wrappers are alive sometimes hangs.


@pytest.fixture(scope="module")
def folder(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("distributed")
    rows = "".join(
        f"{n},user,I have {n} cats,{'proud' if n < 3 else ''}\n{n},bot,That is {n} cats,\n" for n in range(30)
    )
    (folder / "few-labels.csv").write_text("conversation,speaker,text,emotion\n" + rows)
    runs = {variant: {**tiny["cem"], "variant": variant} for variant in VARIANTS} | {
        "probes": {**tiny["cem"], "pretrained_context": True, "emotion_probes": True, "face_scale": "log"},
        "coral": {**tiny["coral"], "face_weight": 1},
    }
    for kind in tiny:
        runs[f"{kind}-unlabelled"] = {
            **tiny[kind],
            "task": "cem:file",
            "dialogue_file": folder / "few-labels.csv",
            "batchsize": 1,
        }
    common = {"distributed_world_size": 2, "num_epochs": 1, "eval_batchsize": 2}
    opts = {
        name: setup_args().parse_kwargs(**options, **common, model_file=folder / name) for name, options in runs.items()
    }
    torch.multiprocessing.spawn(worker, (pickle.dumps(opts), folder), nprocs=2)
    return folder


@pytest.mark.parametrize("name", [*VARIANTS, "probes", "coral", "cem-unlabelled", "coral-unlabelled"])
def test_replicas_and_their_face_counts_stay_equal(folder, name):
    first, second = (torch.load(folder / f"{name}-{rank}.pt") for rank in (0, 1))
    assert first["counts"].sum() > 0
    assert same_tensors(first, second)
    assert (folder / f"{name}.checkpoint").exists()
