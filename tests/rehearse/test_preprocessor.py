"""The made-up processors, with the engine's own transformers."""

import subprocess

import pytest

from archwright.gpu.target import choose_target
from archwright.recipe.catalog import releases
from archwright.rehearse import probes
from archwright.rehearse.find_engine import find_engine
from archwright.wheels.choose import WheelQuery

pytestmark = [pytest.mark.toolchain, pytest.mark.xdist_group("rehearse")]

PROGRAM = """
import runpy, sys, numpy, transformers
make_up = runpy.run_path(sys.argv[1])["make_up"]
for kind in sys.argv[2:]:
    transformers.AutoConfig.for_model(kind, vision_config={}).save_pretrained(kind)
    make_up(kind, False)
    processor = transformers.AutoProcessor.from_pretrained(kind)
    own = [text for name, text in vars(processor).items() if name.endswith("_token")]
    known = processor.tokenizer.get_vocab()
    assert all(text in known or isinstance(text, int) for text in own), (kind, own)
    video = numpy.zeros((32, 64, 64, 3), "uint8")
    made = processor(text=processor.video_token, videos=[video], do_sample_frames=False)
    print(kind, list(made["input_ids"][0]).count(processor.video_token_id))
"""


def test_a_made_up_processor_has_its_tokens_and_takes_a_video(tmp_path):
    engine = find_engine(choose_target("gb10"), WheelQuery(wheel=f"vllm=={releases()[0]}"))
    kinds = ["qwen3_vl", "muse_glimmer", "diffusion_gemma"]
    command = [engine.python, "-c", PROGRAM, f"{probes.__path__[0]}/preprocessor.py", *kinds]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    counts = dict(map(str.split, done.stdout.splitlines()))
    assert [kind for kind in kinds if int(counts[kind]) > 1] == kinds
