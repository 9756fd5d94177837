"""Gives this process the GPUs of another machine."""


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
