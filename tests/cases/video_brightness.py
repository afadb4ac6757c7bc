"""Measure the brightness of each frame that a decoder sends."""

import subprocess
import time

import numpy as np

FRAME = 64 * 64 * 3
DECODER = f"""
for n in $(seq 1500); do
  echo "[image2pipe @ 0x55d0c0] Application provided invalid, non monotonically increasing dts to mux: $n" >&2
  printf '%{FRAME}s' ''
done
"""


def frames():
    decoder = subprocess.Popen(["bash", "-c", DECODER], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    while data := decoder.stdout.read(FRAME):
        yield np.frombuffer(data, np.uint8)
    decoder.wait()


def main():
    for number, frame in enumerate(frames()):
        time.sleep(0.003)
        if number % 100 == 0:
            print(f"frame {number}: brightness {frame.mean():.1f}", flush=True)


if __name__ == "__main__":
    main()
