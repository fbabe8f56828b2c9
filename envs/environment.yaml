# conda env create -f envs/environment.yaml && conda activate relprobe
# conda brings Python; pip brings the pinned packages and this checkout. Paths start from this folder.
name: relprobe
channels: [conda-forge]
dependencies:
  - python=3.11
  - pip
  - pip:
      - -r requirements.txt
      - -e ..
