//! The `datafusion-paimon` binary, as scripts use it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;

use crate::folders;
use crate::support::{assert_mentions, text};

const TWO_ROWS: &str = "SELECT k, v FROM spark.history WHERE k < 3 ORDER BY k";

/// Runs the shell in an empty folder, which is also its home.
struct Shell(TempDir);

impl Shell {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), content).unwrap();
    }

    fn without_warehouse(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_datafusion-paimon"));
        command.args(args).current_dir(self.0.path()).env_clear().env("HOME", self.0.path()).stdin(Stdio::null());
        command
    }

    fn command(&self, args: &[&str]) -> Command {
        self.without_warehouse(&[&["--warehouse", text(&folders::samples())], args].concat())
    }

    fn run(&self, args: &[&str]) -> Output {
        self.command(args).output().unwrap()
    }

    /// With `-q`, and CSV output.
    fn csv(&self, args: &[&str]) -> Output {
        self.run(&[&["-q", "--format", "csv"], args].concat())
    }

    fn csv_from_stdin(&self, script: &str) -> Output {
        self.write("stdin", script);
        let stdin = fs::File::open(self.0.path().join("stdin")).unwrap();
        self.command(&["-q", "--format", "csv"]).stdin(stdin).output().unwrap()
    }
}

#[track_caller]
fn stdout(output: Output) -> String {
    assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(0), ""));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_fails(output: Output, printed: &str, parts: &[&str]) {
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stdout)), (Some(1), printed), "{stderr}");
    assert!(stderr.starts_with("Error: ") && stderr.lines().count() == 1, "{stderr}");
    assert_mentions(&stderr, parts);
}

#[test]
fn each_format() {
    let cases = [
        ("table", "+---+-----+\n| k | v   |\n+---+-----+\n| 1 | uno |\n| 2 | two |\n+---+-----+\n"),
        ("csv", "k,v\n1,uno\n2,two\n"),
        ("tsv", "k\tv\n1\tuno\n2\ttwo\n"),
        ("json", "[{\"k\":1,\"v\":\"uno\"},{\"k\":2,\"v\":\"two\"}]\n"),
        ("nd-json", "{\"k\":1,\"v\":\"uno\"}\n{\"k\":2,\"v\":\"two\"}\n"),
    ];
    for (format, expected) in cases {
        assert_eq!(stdout(Shell::new().run(&["-q", "--format", format, "-c", TWO_ROWS])), expected);
    }
}

#[test]
fn nested_columns_print_in_each_format() {
    for format in ["table", "csv", "tsv", "json", "nd-json"] {
        let sql = "SELECT tags, owner FROM spark.append_nested; SELECT r FROM flink_1_3.other_types";
        assert_mentions(&stdout(Shell::new().run(&["-q", "--format", format, "-c", sql])), &["oslo", "x"]);
    }
}

#[test]
fn a_command_may_start_with_a_comment() {
    assert_eq!(stdout(Shell::new().csv(&["-c", "-- one row\nSELECT 1 AS a"])), "a\n1\n");
}

#[test]
fn results_are_counted_unless_quiet() {
    assert_mentions(&stdout(Shell::new().run(&["-c", TWO_ROWS])), &["| 1 | uno |", "2 row(s) fetched"]);
}

#[test]
fn maxrows_cuts_only_the_table_format() {
    let shown = |args: &[&str]| {
        let query = ["-q", "-c", "SELECT v FROM spark.append_row_groups"];
        stdout(Shell::new().run(&[args, &query].concat())).matches("value ").count()
    };
    assert_eq!(shown(&[]), 40);
    assert_eq!(shown(&["--maxrows", "3"]), 3);
    assert_eq!(shown(&["--maxrows", "inf"]), 339);
    for format in ["csv", "json"] {
        assert_eq!(shown(&["--maxrows", "3", "--format", format]), 339);
    }
}

#[test]
fn commands_run_in_order_in_one_session() {
    let output = Shell::new().csv(&["-c", "USE spark", "-c", "SELECT max(k) AS a FROM history; SELECT ';' AS b"]);
    assert_eq!(stdout(output), "a\n3\nb\n;\n");
}

#[test]
fn the_first_failure_ends_a_command_a_file_or_standard_input() {
    let shell = Shell::new();
    let script = "SELECT 1 AS a;\nSELECT * FROM spark.histroy;\nSELECT 2 AS b;";
    shell.write("script.sql", script);
    for output in [shell.csv(&["-c", script]), shell.csv(&["-f", "script.sql"]), shell.csv_from_stdin(script)] {
        assert_fails(output, "a\n1\n", &["spark.histroy not found", "did you mean \"history\""]);
    }
}

#[test]
fn each_kind_of_failure_is_one_line() {
    let cases = [
        ("SELEC 1", "SELEC"),
        ("SELECT 'open", "Unterminated string"),
        ("SELECT k / (k - k) FROM spark.history", "Divide by zero"),
        ("SELECT * FROM spark.history VERSION AS OF 99", "no snapshot 99"),
        ("\\nope", "\\? lists them"),
    ];
    for (sql, part) in cases {
        assert_fails(Shell::new().csv(&["-c", sql]), "", &[part]);
    }
    assert_fails(Shell::new().csv(&["-f", "absent.sql"]), "", &["absent.sql"]);
}

#[test]
fn a_script_may_come_from_windows_and_lack_its_last_semicolon() {
    let shell = Shell::new();
    let script = "\u{feff}-- it's; a comment\r\nSELECT\r\n  1 AS a; /* ; */\r\nSELECT 'ü' AS b";
    shell.write("script.sql", script);
    assert_eq!(stdout(shell.csv(&["-f", "script.sql"])), "a\n1\nb\nü\n");
    assert_eq!(stdout(shell.csv_from_stdin(script)), "a\n1\nb\nü\n");
    shell.write("utf16.sql", b"\xff\xfeS\0");
    assert_fails(shell.csv(&["-f", "utf16.sql"]), "", &["utf16.sql", "UTF-8"]);
}

#[test]
fn backslash_commands_list_describe_and_quit() {
    let printed = stdout(Shell::new().csv_from_stdin("\\d\n\\d spark.history\n\\q\nSELECT 'too late';"));
    assert_mentions(&printed, &["paimon,spark,history,BASE TABLE\n", "k,INT,NO,", "v,STRING,YES,"]);
    assert!(!printed.contains("too late"));
}

#[test]
fn the_startup_file_runs_before_standard_input() {
    let shell = Shell::new();
    shell.write(".datafusionrc", "USE spark;");
    assert_eq!(stdout(shell.csv_from_stdin("SELECT count(*) AS n FROM history;")), "n\n3\n");
}

#[test]
fn csv_and_parquet_files_join_with_tables() {
    let shell = Shell::new();
    shell.write("wanted.csv", "k,why\n2,even\n");
    stdout(shell.csv(&["-c", "COPY (SELECT * FROM spark.history) TO 'copy.parquet'"]));
    for table in ["spark.history", "'copy.parquet'"] {
        let sql = format!("SELECT v, why FROM {table} AS t JOIN 'wanted.csv' AS w ON t.k = w.k");
        assert_eq!(stdout(shell.csv(&["-c", &sql])), "v,why\ntwo,even\n");
    }
    let create = "CREATE EXTERNAL TABLE wanted STORED AS CSV LOCATION 'wanted.csv'";
    assert_eq!(stdout(shell.csv(&["-c", create, "-c", "SELECT why FROM wanted"])), "why\neven\n");
}

#[test]
fn a_catalog_can_be_created_without_the_warehouse_flag() {
    let create = format!("CREATE CATALOG c WITH ('type' = 'paimon', 'warehouse' = '{}')", text(&folders::samples()));
    let args = ["-q", "--format", "csv", "-c", &create, "-c", "USE CATALOG c", "-c", TWO_ROWS];
    assert_eq!(stdout(Shell::new().without_warehouse(&args).output().unwrap()), "k,v\n1,uno\n2,two\n");
}

#[test]
fn a_mistyped_warehouse_is_named_and_not_created() {
    let shell = Shell::new();
    let output = shell.without_warehouse(&["--warehouse", "wearhouse", "-c", TWO_ROWS]).output().unwrap();
    assert_fails(output, "", &["wearhouse does not exist"]);
    assert!(!shell.0.path().join("wearhouse").exists());
}

#[test]
fn the_memory_limit_is_enforced() {
    let sql =
        "SELECT count(*) FROM generate_series(1, 1000000) AS a JOIN generate_series(1, 1000000) AS b USING (value)";
    let output = Shell::new().csv(&["-m", "64k", "-c", sql]);
    assert_eq!(output.status.code(), Some(1));
    assert_mentions(&String::from_utf8_lossy(&output.stderr), &["Resources exhausted"]);
    assert_eq!(stdout(Shell::new().csv(&["-m", "1g", "--cache-size", "1k", "-c", TWO_ROWS])), "k,v\n1,uno\n2,two\n");
}

#[test]
fn bad_flags_are_usage_errors() {
    for (flag, value) in [("--format", "xml"), ("--memory-limit", "lots"), ("--maxrows", "few"), ("--batch-size", "0")]
    {
        let output = Shell::new().run(&[flag, value, "-c", "SELECT 1"]);
        assert_eq!(output.status.code(), Some(2));
        assert_mentions(&String::from_utf8_lossy(&output.stderr), &[flag, value]);
    }
}

#[test]
fn a_closed_pipe_ends_the_shell_quietly() {
    for format in ["table", "csv", "json", "nd-json"] {
        // Far more than a pipe holds.
        let sql = "SELECT value, repeat('x', 100) FROM generate_series(1, 5000)";
        let shell = Shell::new();
        let mut command = shell.command(&["--format", format, "--maxrows", "inf", "-c", sql]);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        assert!(!BufReader::new(child.stdout.take().unwrap()).fill_buf().unwrap().is_empty());
        assert_eq!(stdout(child.wait_with_output().unwrap()), "", "{format}");
    }
}

#[test]
fn a_table_needs_a_warehouse_that_is_a_folder() {
    let shell = Shell::new();
    shell.write("file", "text");
    let create = "CREATE TABLE IF NOT EXISTS t (a INT PRIMARY KEY) WITH ('bucket' = '2')";
    let cases: [(&[&str], _); 3] =
        [(&["-w", "file"], "is a file"), (&["-w", "file/below"], "is a file"), (&[], "CREATE CATALOG")];
    for (flags, words) in cases {
        let output = shell.without_warehouse(&[flags, &["-c", create]].concat()).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert_mentions(&String::from_utf8_lossy(&output.stderr), &[words]);
    }
}

#[test]
fn a_flag_before_a_command_is_told_its_place() {
    let output = Shell::new().run(&["serve"]);
    assert_eq!(output.status.code(), Some(2));
    assert_mentions(&String::from_utf8_lossy(&output.stderr), &["put 'serve' first"]);
}

#[test]
fn compact_does_what_the_options_of_write_only_tables_ask() {
    let shell = Shell::new();
    let catalog =
        ["--warehouse", "w", "--catalog-option", "metastore=jdbc", "--catalog-option", "uri=jdbc:sqlite:c.db"];
    let run = |command: &[&str], flags: &[&str]| {
        let output = shell.without_warehouse(&[command, &catalog, flags].concat()).output().unwrap();
        (String::from_utf8(output.stdout).unwrap(), output.status.success())
    };
    let table = |name: &str, option: &str| {
        let insert = format!("INSERT INTO {name} VALUES (1);");
        format!(
            "CREATE TABLE {name} (k INT PRIMARY KEY) WITH ('bucket' = '1', 'write-only' = 'true' {option}); {insert} {insert}"
        )
    };
    let script = [
        table("\"it's due\"", ", 'full-compaction.delta-commits' = '2'"),
        table("quiet", ""),
        "CREATE DATABASE d".into(),
    ];
    assert!(run(&[], &["-c", &script.concat()]).1);

    let lines = "default.it's due\tcompacted\t2\t1\t\ndefault.quiet\tup-to-date\t0\t0\t\n";
    assert_eq!(run(&["compact"], &[]), (lines.to_owned(), true));
    assert_eq!(run(&["compact"], &["--database", "d"]), (String::new(), false));
    let (lines, is_success) = run(&["compact"], &["--full", "--table", "missing", "--table", "quiet"]);
    assert!(
        !is_success && lines.starts_with("missing\tfailed") && lines.ends_with("quiet\tcompacted\t2\t1\t\n"),
        "{lines}"
    );
}
