"""Starting values for word embeddings."""

from collections.abc import Mapping

import torch
from torch import Tensor

from parlai_cem.data.errors import InputError


def copy_vectors(path: str, ids: Mapping[str, int], weight: Tensor) -> None:
    """Fills the rows of `weight` whose words are in a GloVe or fastText text file."""
    width, found = weight.size(1), 0
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as lines:
            for number, line in enumerate(lines, 1):
                word, _, rest = line.rstrip().partition(" ")
                values = rest.split() if word in ids else []
                # fastText's first line gives the file's size, and a few of GloVe's words hold spaces.
                if len(values) == width:
                    try:
                        weight[ids[word]] = torch.tensor([float(value) for value in values])
                    except ValueError as error:
                        raise InputError(f"{path}, line {number}: {error}.") from error
                    found += 1
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
    if not found:
        raise InputError(f"{path} has no {width}-number vector for any word of the dictionary. See --embedding-size.")
