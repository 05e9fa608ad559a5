//! Our own short session for each of three drivers; the sources are in `drivers/`.
//!
//! A session takes the server's port, and prints a line for each step: its name, a tab, and what
//! the driver returned.

use std::process::Command;

use anyhow::{Result, ensure};
use sluice_harness::{Scratch, Server};

use super::{
    Outcome, Outcomes, Suite, program,
    runtimes::{self, Node, Php, source},
};

/// Makes the command that starts a session.
pub struct Session(Box<dyn Fn() -> Result<Command>>);

pub fn jdbc() -> Result<Session> {
    let (java, driver) = (runtimes::java()?.join("java"), runtimes::jdbc_driver()?);
    Ok(Session(Box::new(move || {
        let mut command = Command::new(&java);
        command.arg("-cp").arg(&driver).arg(source("Session.java"));
        Ok(command)
    })))
}

pub fn mysql2() -> Result<Session> {
    let node = Node::fetch()?;
    let project = node.project()?;
    Ok(Session(Box::new(move || {
        let mut command = node.command("bin/node")?;
        command.arg(project.path().join("session.mjs"));
        Ok(command)
    })))
}

pub fn mysqli() -> Result<Session> {
    let php = Php::fetch()?;
    Ok(Session(Box::new(move || {
        let mut command = php.command(&["mysqlnd", "mysqli"])?;
        command.arg(source("session.php"));
        Ok(command)
    })))
}

impl Suite for Session {
    fn run(&self, server: &Server, _: Option<&[String]>) -> Result<Outcomes> {
        let mut command = (self.0)()?;
        command.arg(server.port().to_string());
        let ending = program::run(command, server, Scratch::new()?.path())?;
        let is_pooled = server.status_text("Threadpool_serving")?.is_some();
        ensure!(
            ending.succeeded || is_pooled,
            "the session fails without the plugin ({}):\n{}",
            ending.status,
            ending.stderr
        );
        let steps = ending
            .stdout
            .lines()
            .filter_map(|line| line.split_once('\t'));
        let steps = steps.map(|(step, answer)| (step, answer, ""));
        let case = |(step, answer, detail): (&str, &str, &str)| {
            let outcome = Outcome {
                passed: true,
                verdict: answer.into(),
                detail: detail.into(),
            };
            (step.to_owned(), outcome)
        };
        let exit = ("exit", &*ending.status, &*ending.stderr);
        Ok(steps.chain([exit]).map(case).collect())
    }
}
