#!/bin/sh
# Install the CUDA build of PyTorch, about 6 GB, for the simulated GPU. Running it again changes nothing.
# usage: cuda-rigs.sh [VERSION...]    `make test-cuda` tries every version that is installed.
set -eu
rigs=$(cd "$(dirname "$0")/.." && pwd)/.rigs

[ $# -gt 0 ] || set -- 2.14.1
for version; do
    folder=$rigs/cuda/$version
    [ ! -e "$folder/ready" ] || continue
    python3 -m venv --clear "$folder"
    "$folder/bin/pip" install -q "torch==$version" numpy transformers
    # The runtime's headers include the compiler's.
    cuda=$("$folder/bin/python" -c 'import torch; print(torch.version.cuda)')
    case $cuda in
    12.*) "$folder/bin/pip" install -q "nvidia-cuda-nvcc-cu12==$cuda.*" ;;
    *) "$folder/bin/pip" install -q "nvidia-cuda-crt==$cuda.*" ;;
    esac
    touch "$folder/ready"
done
