import pytest

from archwright.core.errors import InputError
from archwright.gpu.target import choose_target
from support.gpus import SPARK, plug_in, set_memory

SMALL = "0, NVIDIA GeForce RTX 5060, 12.0, 580.95.05, 8151"
LARGE = "1, NVIDIA GeForce RTX 5090, 12.0, 580.95.05, 32607"


def test_the_chosen_card_counts_and_not_the_first(monkeypatch):
    plug_in(monkeypatch, SMALL, LARGE)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    hardware = choose_target().hardware
    assert (hardware.id, hardware.card.memory_mib) == ("rtx5090", 32607)


@pytest.mark.parametrize("name", ["NVIDIA RTX PRO 4500 Blackwell", "NVIDIA Graphics Device"])
def test_a_card_that_is_not_listed_is_taken_for_a_relative_with_its_own_memory(monkeypatch, name):
    plug_in(monkeypatch, f"0, {name}, 12.0, 580.95.05, 24467")
    hardware = choose_target().hardware
    assert (hardware.gpu.capability, hardware.card.memory_mib) == ((12, 0), 24467)


def test_a_shared_memory_is_this_machines_as_it_is_now(monkeypatch):
    plug_in(monkeypatch, SPARK)
    set_memory(monkeypatch, 61, used=10)
    hardware = choose_target().hardware
    assert (hardware.card.memory_mib, hardware.available_bytes) == (61 << 10, 49 << 30)
    assert choose_target("gb10").hardware.card.memory_mib > 119 << 10


def test_what_is_named_wins_and_what_is_not_stays_open(monkeypatch):
    plug_in(monkeypatch)
    spark, any_card = choose_target("spark"), choose_target(arch="12.0f", driver="595")
    assert (spark.cpus, spark.driver, spark.assumed_driver.branch) == (("aarch64",), None, 580)
    assert (str(spark.native_arch), str(any_card.native_arch)) == ("12.1a", "12.0f")
    assert (any_card.cpus, any_card.driver.branch) == (("x86_64", "aarch64"), 595)
    with pytest.raises(InputError, match="does not run on"):
        choose_target("gb10", "12.0a")
    with pytest.raises(InputError, match="no NVIDIA GPU"):
        choose_target()
