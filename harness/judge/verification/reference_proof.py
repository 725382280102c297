"""That the reference, taken as an entry, is finite and passes."""

from harness.judge.verification.faults import computable
from harness.judge.verification.trial import Trial, is_same, tensors_in
from harness.schema.verification import Proof


class ReferenceProof:
    def __init__(self) -> None:
        self._refusal: str | None = None
        self._not_finite: str | None = None

    def observe(self, trial: Trial) -> None:
        where = f"on {trial.case.kind} case {trial.case.label}"
        for draw in range(2):
            answer = trial.right_answer(draw)
            if not self._refusal and (reason := trial.why_refused(draw)):
                self._refusal = f"The reference fails its own check {where}: {reason}. {_remedy(trial, draw)}"
            for index, part in trial.parts().items():
                if not self._not_finite and not computable(tensors_in(answer)[index]).isfinite().all():
                    self._not_finite = (
                        f"The reference's {part} holds NaN or infinity {where}. Rescale the inputs."
                    )

    def conclude(self) -> tuple[Proof, Proof]:
        return (
            Proof(
                "reference-passes", not self._refusal, self._refusal or "The reference passes its own check."
            ),
            Proof("finite", not self._not_finite, self._not_finite or "The reference's results are finite."),
        )


def _remedy(trial: Trial, draw: int) -> str:
    again = trial.answer(trial.question(draw))
    if all(map(is_same, tensors_in(trial.right_answer(draw)), tensors_in(again))):
        return "Widen the tolerance, or make the reference more accurate."
    return "One seed gave it two different results: draw every random value from the seeded generator."
