# conda env create -f environment.yml && conda activate hglib
name: hglib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.15
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[dev]
