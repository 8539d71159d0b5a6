//! A scheduler and two executors, each a process on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub struct Cluster {
    pub url: String,
    processes: Vec<Child>,
    _work: tempfile::TempDir,
}

impl Cluster {
    pub fn start() -> Self {
        let work = tempfile::tempdir().unwrap();
        let spawn = |arguments: &[&str]| {
            let mut command = Command::new(env!("CARGO_BIN_EXE_datafusion-paimon"));
            command.args(arguments).env("TMPDIR", work.path()).stdout(Stdio::piped()).spawn().unwrap()
        };
        let mut scheduler = spawn(&["scheduler", "--listen", "127.0.0.1:0"]);
        let line = BufReader::new(scheduler.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let url = line.rsplit(' ').next().unwrap().to_owned();
        let executor = || spawn(&["executor", "--scheduler", &url, "--slots", "2"]);
        let processes = vec![executor(), executor(), scheduler];
        let cluster = Self { url, processes, _work: work };
        let started = Instant::now();
        while !cluster.readiness().contains("ready: 2 executors") {
            assert!(started.elapsed() < Duration::from_secs(60), "the executors did not register");
            std::thread::sleep(Duration::from_millis(50));
        }
        cluster
    }

    fn readiness(&self) -> String {
        let mut socket = TcpStream::connect(&self.url["df://".len()..]).unwrap();
        let mut answer = String::new();
        socket.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").unwrap();
        socket.read_to_string(&mut answer).unwrap();
        answer
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for process in &mut self.processes {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }
}
