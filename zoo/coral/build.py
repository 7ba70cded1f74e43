from parlai_cem.zoo import install


def download(datapath: str) -> None:
    install("coral", datapath)
