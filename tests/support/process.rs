//! A finished command, a running one, and one that serves HTTP.

use std::{
    io::{BufRead, BufReader, Read, Write},
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    thread::JoinHandle,
};

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use serde_json::Value;

use super::{eventually, until};

fn parse(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

pub(crate) struct Outcome {
    pub(crate) status: Option<i32>,
    pub(crate) out: String,
    pub(crate) log: String,
}

impl Outcome {
    pub(crate) fn of(command: &mut Command) -> Self {
        Process::start(command.stdin(Stdio::null())).finish()
    }

    #[track_caller]
    pub(crate) fn ok(self) -> Self {
        assert_eq!(self.status, Some(0), "{}", self.log);
        self
    }

    #[track_caller]
    pub(crate) fn says(self, words: &[&str]) -> Self {
        for word in words {
            assert!(self.log.contains(word), "{word:?} is not in:\n{}", self.log);
        }
        self
    }

    /// Exit status 3: stopped, with work left for the next run.
    #[track_caller]
    pub(crate) fn unfinished(self) -> Self {
        assert_eq!(self.status, Some(3), "{}", self.log);
        self
    }

    /// Exit status 2, with these words in the message.
    #[track_caller]
    pub(crate) fn refused(self, words: &[&str]) -> Self {
        assert_eq!(self.status, Some(2), "expected {words:?}, found:\n{}", self.log);
        self.says(words)
    }

    pub(crate) fn lines(&self) -> Vec<Value> {
        parse(&self.out)
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.out).expect(&self.out)
    }
}

/// What a pipe has carried so far, in whole lines.
struct Collected(Arc<Mutex<String>>, Option<JoinHandle<()>>);

impl Collected {
    fn new(pipe: impl Read + Send + 'static) -> Self {
        let text = Arc::new(Mutex::new(String::new()));
        let (shared, mut pipe, mut line) = (Arc::clone(&text), BufReader::new(pipe), String::new());
        let collect = move || {
            while pipe.read_line(&mut line).is_ok_and(|count| count > 0) {
                shared.lock().unwrap().push_str(&std::mem::take(&mut line));
            }
        };
        Self(text, Some(std::thread::spawn(collect)))
    }

    fn so_far(&self) -> String {
        self.0.lock().unwrap().clone()
    }

    fn whole(&mut self) -> String {
        self.1.take().into_iter().for_each(|thread| thread.join().unwrap());
        self.so_far()
    }
}

/// It is killed when dropped.
pub(crate) struct Process {
    child: Child,
    out: Collected,
    log: Collected,
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- the log of process {}:\n{:.4000}", self.child.id(), self.log());
        }
    }
}

impl Process {
    pub(crate) fn spawn(mut command: Command) -> Self {
        Self::start(command.stdin(Stdio::piped()))
    }

    fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (out, log) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        Self { child, out: Collected::new(out), log: Collected::new(log) }
    }

    pub(crate) fn send(&mut self, line: impl std::fmt::Display) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub(crate) fn log(&self) -> String {
        self.log.so_far()
    }

    /// Waits for a log line with `words`, and returns the rest of it.
    #[track_caller]
    pub(crate) fn logs(&self, words: &str) -> String {
        eventually(words, || {
            let ended = self.log.1.as_ref().is_none_or(JoinHandle::is_finished);
            let rest = self
                .log()
                .split_once(words)
                .map(|(_, rest)| rest.split('\n').next().unwrap().to_owned());
            assert!(rest.is_some() || !ended, "it ended without saying {words:?}");
            rest
        })
    }

    /// Waits for at least `count` lines of output.
    #[track_caller]
    pub(crate) fn lines(&self, count: usize) -> Vec<Value> {
        until("enough lines", || self.out.so_far().lines().count() >= count);
        parse(&self.out.so_far())
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn catches_sigterm(&self) -> bool {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
        u64::from_str_radix(caught.trim(), 16).unwrap() & (1 << 14) != 0
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Closes its input, and waits for its end.
    pub(crate) fn finish(&mut self) -> Outcome {
        drop(self.child.stdin.take());
        let status = eventually("the end of the process", || self.child.try_wait().unwrap()).code();
        Outcome { status, out: self.out.whole(), log: self.log.whole() }
    }

    /// `kill -9`.
    pub(crate) fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// `kill -TERM`, and waits for its end.
    pub(crate) fn stop(&mut self) -> Outcome {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        until("a clean shutdown", || !self.is_running());
        self.finish()
    }

    /// Makes every write past `bytes` into any file fail, or with `None` lets them succeed.
    pub(crate) fn limit_files(&self, bytes: Option<u64>) {
        let limit = Rlimit { current: bytes, maximum: None };
        prlimit(Some(Pid::from_child(&self.child)), Resource::Fsize, limit).unwrap();
    }
}

pub(crate) struct Server {
    pub(crate) process: Process,
    pub(crate) url: String,
}

impl Server {
    /// The process logs its address after `words`.
    pub(crate) fn new(process: Process, words: &str) -> Self {
        Self { url: process.logs(words), process }
    }

    pub(crate) fn address(&self) -> &str {
        self.url.split_once("//").unwrap().1
    }

    /// The status and body of a GET, or with a body of a POST.
    pub(crate) fn http(
        &self,
        path: &str,
        body: Option<&str>,
        token: Option<&str>,
    ) -> (u16, String) {
        let method = if body.is_some() { "POST" } else { "GET" };
        let mut request =
            ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        if let Some(token) = token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let agent = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .build()
            .new_agent();
        let mut response = agent.run(request.body(body.unwrap_or("")).unwrap()).unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    /// The sum of the series that start with `sidewire_*_NAME`.
    pub(crate) fn metric(&self, name: &str) -> f64 {
        let page = self.http("/metrics", None, None).1;
        let named = page.lines().filter_map(|line| {
            line.strip_prefix("sidewire_")?.split_once('_')?.1.strip_prefix(name)
        });
        named.filter_map(|rest| rest.rsplit(' ').next()?.parse::<f64>().ok()).sum()
    }
}
