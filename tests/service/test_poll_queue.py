from concurrent.futures import ThreadPoolExecutor

from harness.service import connections


def test_a_poll_that_gives_up_queueing_goes_on_and_does_not_end_anothers_turn(monkeypatch):
    def poll():
        connections.queue_behind_other_polls()
        connections.let_next_poll_in()

    monkeypatch.setattr(connections, "_LONGEST_QUEUE_S", 0.01)
    connections.queue_behind_other_polls()
    with ThreadPoolExecutor(1) as other:
        other.submit(poll).result()
    assert connections._polling.locked()
    # A poll that waits lets the next in twice: before its wait, and when it is answered.
    for _ in range(2):
        connections.let_next_poll_in()
        assert not connections._polling.locked()
