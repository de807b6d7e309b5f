# conda env create --file environment.yml, from this directory
name: besovbnn
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.15
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[test]
