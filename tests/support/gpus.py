"""Gives this process the GPUs of another machine."""

SPARK = "0, NVIDIA GB10, 12.1, 580.95.05, [N/A]"


def plug_in(monkeypatch, *rows):
    """Each row is as nvidia-smi prints it: index, name, capability, driver and MiB or `[N/A]`."""
    answer = {"nvml": []}
    for row in rows:
        index, name, capability, answer["driver"], memory = row.split(", ")
        gpu = {"index": int(index), "name": name, "uuid": f"GPU-{index * 8}", "parts": []}
        gpu["capability"] = [int(part) for part in capability.split(".")]
        gpu["memory"] = int(memory) << 20 if memory.isdigit() else None
        answer["nvml"].append(gpu)
    monkeypatch.setattr("archwright.gpu.detect._ask_driver", lambda: answer)
    set_memory(monkeypatch, 121, used=6)


def set_memory(monkeypatch, total, used):
    """The GiB of a machine whose GPU shares them."""
    monkeypatch.setattr("archwright.gpu.target._machine_memory", lambda: (total << 30, used << 30))
