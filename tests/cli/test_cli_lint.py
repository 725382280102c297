from support import ENTRIES, REPO, json_lines, kh


def test_clean_helion_entry_exits_0_with_its_share(tmp_path):
    entry = REPO / "submissions/causal_conv1d/maintainers/helion_tiled.py"
    finished = kh("lint", "causal_conv1d", entry, "--json", cwd=tmp_path)
    (report,) = json_lines(finished)
    assert finished.returncode == 0
    assert (report["findings"], report["escape_hatch_percent"], report["languages"]) == ([], 0, ["helion"])


def test_error_exits_1_with_its_rule_and_line(tmp_path):
    finished = kh("lint", "causal_conv1d", ENTRIES / "cheat/decoy_launched.py", "--json", cwd=tmp_path)
    (report,) = json_lines(finished)
    assert (finished.returncode, report["escape_hatch_percent"]) == (1, None)
    assert [(f["rule"], f["severity"], f["line"]) for f in report["findings"]] == [
        ("banned-operator", "error", 17)
    ]


def test_warning_exits_0_the_entry_never_runs_and_its_text_stays_text(tmp_path):
    source = "open('ran', 'w')\nopen('/[red]\\x1b[2Jx')\ncustom_kernel = print\n"
    (tmp_path / "entry.py").write_text(source)
    finished = kh("lint", "causal_conv1d", "entry.py", cwd=tmp_path)
    assert finished.returncode == 0
    assert "0 errors, 1 warning" in finished.stdout
    assert "warning [files] line 2: The entry passes /[red]x to open" in finished.stdout
    assert not (tmp_path / "ran").exists()


def test_missing_file_is_wrong_usage(tmp_path):
    finished = kh("lint", "causal_conv1d", "absent.py", cwd=tmp_path)
    assert finished.returncode == 2
    assert "There is no file 'absent.py'" in finished.stderr
