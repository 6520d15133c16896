"""A stand-in for nvidia-smi, since the tests have no GPU."""

H100 = {"name": "NVIDIA H100 80GB HBM3", "memory.total": 81559, "memory.used": 0, "compute_cap": "9.0"}
L4 = {"name": "NVIDIA L4", "memory.total": 23034, "memory.used": 0, "compute_cap": "8.9"}

_SCRIPT = """\
#!/usr/bin/env python3
import os, sys
cards, driver, cuda = {!r}, {!r}, {!r}
if not sys.argv[1:]:
    print("| NVIDIA-SMI   Driver Version:", driver, "  CUDA Version:", cuda, "|")
    sys.exit()
taken = int(open("/tmp/gpu-taken").read() or 0) if os.path.exists("/tmp/gpu-taken") else 0
for index, card in enumerate(cards):
    card = dict(card, index=index, uuid="GPU-%d" % index, driver_version=driver)
    if taken:
        card["memory.used"] += taken
    print(", ".join(str(card[field]) for field in sys.argv[1].partition("=")[2].split(",")))
"""


def fake_nvidia_smi(folder, cards, driver="570.86.10", cuda="12.8"):
    """A job in a container can fill the cards' memory by writing a number of MiB to /tmp/gpu-taken."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "nvidia-smi"
    path.write_text(_SCRIPT.format(cards, driver, cuda))
    path.chmod(0o755)
    return path
