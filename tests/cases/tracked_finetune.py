"""Fine-tune, log a failure, and let the tracker finish before leaving (the device's message is replayed)."""

import logging
import sys
import time

logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")


def attend(length):
    if length > 900:
        raise RuntimeError("CUDA out of memory. Tried to allocate 6.00 GiB.\nSee the notes on memory.")
    time.sleep(0.1)
    return 1 / length


def main():
    try:
        for length in range(100, 2000, 50):
            logging.info("length %d, perplexity %.4f", length, attend(length))
    except Exception:
        logging.exception("training did not finish")
        return 1
    finally:
        time.sleep(7)
        logging.info("3 artifacts uploaded")
    return 0


if __name__ == "__main__":
    sys.exit(main())
