"""Maps our folders into ParlAI's package, where the stock `parlai` command looks. The rest is in pyproject.toml."""

from setuptools import find_packages, setup

PLUG_INS = {
    f"parlai.{folder}.{name}": f"{folder}/{name}"
    for folder in ("agents", "tasks", "zoo")
    for name in find_packages(folder)
}

setup(
    packages=[*find_packages(include=["parlai_cem*"]), *PLUG_INS],
    package_dir={"parlai_cem": "parlai_cem", **PLUG_INS},
    package_data={"": ["shipped/*.safetensors", "*.csv", "*.yaml", "*.html", "*.css", "*.js", "*.txt", "py.typed"]},
)
