from benchmarks.kernels_table import Judged, Section, markdown
from benchmarks.peers_runner import PeerTimes
from harness.core.result import CaseResult, Result, Timing
from harness.core.verdict import Verdict


def judged(name, *times_us):
    timings = (Timing((it,), it, (it, it), floor_kernel_us=it / 2) for it in times_us)
    cases = tuple(CaseResult("benchmark", "", {}, True, 1, it) for it in timings)
    fields = {"problem": "p", "submission": name, "verdict": Verdict.ACCEPTED, "message": ""}
    return Judged(name, Result(**fields, score_us=sum(times_us), cases=cases))


def test_every_ratio_is_the_rows_time_over_the_best_entrys():
    peers = [PeerTimes("half|taken", (0.0, 30.0)), PeerTimes("absent", absence="needs a GPU")]
    table = markdown([Section("p", [judged("slow", 20.0, 160.0), judged("fast", 10.0, 20.0)], peers)])
    assert table.splitlines()[2:7] == [
        "| p | fast | 30.00 | 10.00, 20.00 |  |  |",
        "|  | slow | 180.00 | 20.00, 160.0 | 4.00 | 2.00 |",
        "|  | *half\\|taken* |  | -, 30.00 | 1.50 | 1.50 |",
        "|  | *absent* |  | needs a GPU |  |  |",
        "|  | *floor* |  | 5.00, 10.00 | 0.50 | 0.50 |",
    ]
