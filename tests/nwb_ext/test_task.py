import pytest

from trialwise import TrialwiseError, load_task


def test_tdnms_has_the_papers_timing():
    odors = {
        name: [(s.start, s.start + s.duration) for s in kind.stimuli if s.channel == "odor"]
        for name, kind in load_task("tdnms").trial_types.items()
    }
    assert odors == {
        "SS": [(3, 5), (8, 10)],
        "SL": [(3, 5), (8, 13)],
        "LS": [(3, 8), (11, 13)],
        "LL": [(3, 8), (11, 16)],
        "MM": [(3, 6.5), (9.5, 13)],
        "XL": [(3, 13)],
    }


def test_go_and_no_go_outcomes():
    outcomes = [
        load_task("tdnms").outcome(kind, choice) for kind in ("SL", "SS", "LL") for choice in ("lick", "none")
    ]
    assert outcomes == ["hit", "miss", "false_alarm", "correct_rejection", "", ""]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trial_types: {a: {correct_choice: up}}", "not among the choices"),
        ("trial_types: {a: {}}\nblock: {trials: [b]}", "does not define"),
        (
            "trial_types: {a: {}}\ncurricula: {c: [{name: s, advance: [{measure: trials}]}]}",
            "exactly one of above",
        ),
    ],
)
def test_an_inconsistent_task_is_refused(text, message, tmp_path):
    (tmp_path / "task.yaml").write_text(f"name: t\nchoices: [left]\n{text}")
    with pytest.raises(TrialwiseError, match=message):
        load_task(tmp_path / "task.yaml")
