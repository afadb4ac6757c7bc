"""What NVIDIA's catalogue says of the driver's error codes. Any other is taken for an application's own."""

RECOVERY_CHANGED = 154  # also follows those of Blackwell's NVLink errors, 144 to 150, that are fatal
CONTAINED = 94  # only the application that it hit need be restarted

HARDWARE_XIDS = {
    46: "the GPU stopped processing",
    48: "a double-bit ECC error",
    62: "a halt of the GPU's microcontroller",
    64: "a failure to remap bad memory",
    74: "an NVLink error",
    79: "the GPU fell off the bus",
    CONTAINED: "a contained ECC error",
    95: "an uncontained ECC error",
    110: "a security fault",
    119: "a time-out in the GPU's firmware",
    120: "an error in the GPU's firmware",
    136: "a failure to bring up a link",
    140: "an unrecovered ECC error",
    143: "a failure to initialize the GPU",
    RECOVERY_CHANGED: "the driver asked for the GPU to be recovered",
    155: "an NVLink error",
    156: "the retirement of a part of the GPU",
    158: "a fatal time-out",
}


def needs_reset(xid: int) -> bool:
    return xid in HARDWARE_XIDS and xid != CONTAINED
