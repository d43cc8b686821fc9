from datetime import date
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trialwise as tw
from support import MOUSE, converted
from trialwise import TrialwiseError, converters
from trialwise.converters.dates import parse_dates
from trialwise.converters.readers.delimited import text_rows, to_frame
from trialwise.converters.subjects import read_subjects

CLEAN = "subject,date,start_time,choice,rewarded\n007,2026-03-14,1.5,left,1\n007,2026-03-14,4.25,right,0\n"


def trials_of(text, folder, **options):
    (folder / "t1.csv").write_text(text, encoding="utf-8")
    with converted(folder / "t1.csv", folder, subject=None, overwrite=True, **options) as session:
        return session.subject, session.start_time, session.trials.to_json()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace(",", ";").replace(".", ","),
        "Rig 2, March\n\n" + CLEAN.replace("\n007", "\n,,,,\n007"),
        CLEAN.upper().replace(",", " , "),
        CLEAN.replace("2026-03-14", "14/03/2026").replace(",1\n", ",TRUE\n").replace(",0\n", ",FALSE\n"),
        CLEAN.replace("2026-03-14", '"March 14, 2026"').replace("\n", ",\r\n"),
    ],
)
def test_a_table_as_people_save_it_equals_the_clean_one(text, tmp_path):
    assert trials_of(text, tmp_path) == trials_of(CLEAN, tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("2026-03-14", "03/04/2026"), "day or the month first"),
        (CLEAN.replace("4.25", "0.5"), "runs backwards at data row 2"),
        (CLEAN.replace("4.25", "soon"), "'soon', which is not a time"),
        (CLEAN.replace("4.25", '"4,250"'), "decimal comma or a thousands separator"),
        (CLEAN + ",,9,,\n", "row 3 has no 'subject'"),
        (CLEAN + "007,2026-03-14,5,left,1,extra\n", "row 4 has 6 cells"),
        (CLEAN.replace("rewarded", "choice"), "two columns"),
    ],
)
def test_a_doubtful_table_gets_a_message_that_names_the_cause(text, message, tmp_path):
    with pytest.raises(TrialwiseError, match=message):
        trials_of(text, tmp_path)


def test_init_drafts_a_mapping_that_converts_a_labs_own_table(tmp_path):
    source = tmp_path / "own.csv"
    source.write_text("Rat,Day,onset,Stim,Response,Result\nr1,1,500,3,L,H\nr1,2,100,4,R,M\nr1,2,900,3,L,H\n")
    draft = converters.draft_config(source)
    for old, new in {
        "  subject:\n": "  subject: rat\n",
        "  session:\n": "  session: Day\n",
        "unit: s": "unit: ms",
        "# start_time: COLUMN": "start_time: onset",
    }.items():
        draft = draft.replace(old, new)
    (tmp_path / "lab.yaml").write_text(draft)
    converters.convert(source, tmp_path / "out", config=tmp_path / "lab.yaml", **MOUSE | {"subject": None})
    trials = tw.load_trials(tmp_path / "out")[
        ["subject", "session", "start_time", "stimulus", "choice", "outcome"]
    ]
    assert trials.to_numpy().tolist() == [
        ["r1", "own_1", 0.5, 3, "left", "hit"],
        ["r1", "own_2", 0.1, 4, "right", "miss"],
        ["r1", "own_2", 0.9, 3, "left", "hit"],
    ]


def test_a_subjects_table_reads_alike_from_csv_and_excel(tmp_path):
    frame = pd.DataFrame(
        {
            "Mouse ID": ["007", "8"],
            "Sex": ["female", "M"],
            "DOB": pd.to_datetime(["2025-11-03"] * 2),
            "Group": ["sham", None],
        }
    )
    frame.to_excel(tmp_path / "s.xlsx", index=False)
    frame.to_csv(tmp_path / "s.csv", sep=";", index=False, date_format="%d.%m.%Y")
    subjects = read_subjects(tmp_path / "s.csv")
    assert subjects == read_subjects(tmp_path / "s.xlsx")
    assert subjects["007"].facts == {
        "id": "007",
        "sex": "F",
        "date_of_birth": date(2025, 11, 3),
        "group": "sham",
    }


@given(
    st.lists(
        st.tuples(
            st.integers(-(10**17), 10**17),
            st.floats(allow_nan=False),
            st.from_regex(r'x[,;" \n]*y', fullmatch=True),
        ),
        min_size=1,
    ),
    st.sampled_from(",;\t|"),
)
def test_what_pandas_writes_is_read_back_exactly(rows, separator):
    frame = pd.DataFrame(rows, columns=["whole", "real", "text"])
    read = to_frame(text_rows(frame.to_csv(sep=separator, index=False)), Path("t.csv"))
    assert list(read.itertuples(index=False, name=None)) == rows


@given(
    st.dates(date(1990, 1, 1), date(2060, 1, 1)),
    st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d-%b-%Y", "%d/%m/%Y", "%m/%d/%Y", "%Y%m%d"]),
)
def test_a_date_is_read_rightly_among_others_that_settle_its_order(day, spelling):
    assert parse_dates([f"{day:{spelling}}", f"{date(2026, 3, 25):{spelling}}"])[0] == day
