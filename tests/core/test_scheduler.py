import pytest
from hypothesis import given
from hypothesis import strategies as st

from archwright.core import progress
from archwright.core.errors import ArchwrightError
from archwright.core.scheduler import Cost, Scheduler, Stopped, admit

costs = st.lists(st.builds(Cost, st.integers(1, 100), st.integers(1, 15)), max_size=12)


def test_the_longest_start_first():
    assert admit([Cost(1, 1), Cost(9, 1), Cost(5, 1)], [], jobs=2, memory=10) == [1, 2]


def test_a_job_larger_than_memory_runs_alone():
    assert admit([Cost(9, 50), Cost(1, 1)], [], jobs=4, memory=10) == [0]
    assert admit([Cost(9, 50)], [Cost(1, 1)], jobs=4, memory=10) == []


def test_short_jobs_pass_a_large_one_only_while_it_will_fit_beside_them():
    waiting = [Cost(50, 8), Cost(1, 1), Cost(1, 1), Cost(1, 1)]
    assert admit(waiting, [Cost(90, 5)], jobs=8, memory=10) == [1, 2]


@given(costs, st.integers(1, 6))
def test_every_job_starts_and_no_limit_is_passed(waiting, jobs):
    running = []
    while waiting:
        started = admit(waiting, running, jobs, 10)
        running += [waiting[at] for at in started]
        waiting = [job for at, job in enumerate(waiting) if at not in started]
        assert 1 <= len(running) <= jobs
        assert sum(min(job.memory, 10) for job in running) <= 10
        running.remove(min(running, key=lambda job: job.seconds))


@pytest.mark.parametrize(("jobs", "memory"), [(1, 100), (8, 10)])
def test_real_jobs_take_turns_longest_first(tmp_path, jobs, memory):
    scheduler, events = Scheduler(jobs, memory), []
    planned = {name: Cost(int(name), 6) for name in "2413"}
    scheduler.expect({**planned, "cached": Cost(99, 1)})
    scheduler.skip("cached")

    def work(name):
        script = f"echo start{name} >> order; sleep 0.02; echo end >> order; echo {name}"
        return scheduler.run(name, ["sh", "-c", script], planned[name], cwd=tmp_path).output.strip()

    with progress.listening(events.append):
        assert scheduler.map(work, planned) == list("2413")
    assert (tmp_path / "order").read_text().split() == [
        word for name in "4321" for word in (f"start{name}", "end")
    ]
    assert [(event.done, event.total) for event in events] == [(1, 4), (2, 4), (3, 4), (4, 4)]
    assert scheduler.measured.keys() == planned.keys()


def test_a_job_killed_for_memory_is_retried_with_more_room(tmp_path):
    script, events = "test -e tried || { touch tried; kill -9 $$; }", []
    with progress.listening(events.append):
        done = Scheduler(2, 100 * 10**9).run("big", ["sh", "-c", script], Cost(1, 1), cwd=tmp_path)
    assert done.returncode == 0
    assert events[0].text == "big ran out of memory; retrying with 50.0 GB"


@pytest.mark.parametrize(("ending", "tries"), [("kill -9 $$", 3), ("exit 1", 1)])
def test_retries_end(tmp_path, ending, tries):
    scheduler = Scheduler(2, 100 * 10**9)
    done = scheduler.run("a", ["sh", "-c", f"echo x >> tries; {ending}"], Cost(1, 1), cwd=tmp_path)
    assert done.returncode != 0
    assert len((tmp_path / "tries").read_text().split()) == tries
    assert not scheduler.measured


def test_the_first_error_stops_waiting_jobs_and_lets_running_ones_finish(tmp_path):
    scheduler, outcomes = Scheduler(2, 100), {}
    wait = "touch started; until test -e failed; do sleep 0.01; done"
    scripts = {"running": wait, "fails": "until test -e started; do sleep 0.01; done"}
    planned = {"waiting": Cost(1, 100), "running": Cost(9, 1), "fails": Cost(5, 1)}
    scheduler.expect(planned)

    def work(name):
        argv = ["sh", "-c", scripts.get(name, "true")]
        try:
            outcomes[name] = scheduler.run(name, argv, planned[name], cwd=tmp_path).returncode
        except Stopped:
            (tmp_path / "failed").touch()
            raise
        if name == "fails":
            raise ArchwrightError("the real cause")

    with pytest.raises(ArchwrightError, match="the real cause"):
        scheduler.map(work, planned)
    assert outcomes == {"fails": 0, "running": 0}
