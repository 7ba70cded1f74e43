from parlai_cem.storage.zoo import install


def download(datapath: str) -> None:
    install("cem_small", datapath)
